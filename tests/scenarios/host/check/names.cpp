// Mangled names, and data under a mapper.
namespace physics {
struct Vector {
  int n;
  double *data;
};
#pragma omp declare mapper(Vector v) map(v, v.data[0 : v.n])

double gravity = 1;
#pragma omp declare target(gravity)

template <class Real> struct Solver {
  __attribute__((noinline)) void step(Vector &pressure, Vector &density, int n) {
#pragma omp target map(pressure) map(to : density)
    for (int i = 0; i < n; i++)
      pressure.data[i] = density.data[i / 2] * gravity;
  }
};
} // namespace physics

int main(int argc, char **) {
  physics::Vector a{4096, new double[4097]()}, b{4096, new double[4096]()};
  physics::gravity = argc;
  physics::Solver<float>().step(a, b, 4095 + argc);
}
