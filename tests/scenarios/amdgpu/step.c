// One kernel, whose result depends on the order of its runs.
void step(unsigned long *cell, unsigned long salt) {
#pragma omp target is_device_ptr(cell)
  *cell = *cell * 31 + salt;
}

int main(void) {}
