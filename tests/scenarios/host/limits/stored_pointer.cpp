// A kernel of the second file that defines a variable changes it, and then follows a pointer that
// an earlier kernel stored. Only in the second program does that pointer lead to the variable.
// -DLIBRARY makes the library, whose copy is the first.
#pragma omp begin declare target
inline int counter = 1;
#pragma omp end declare target

struct Holder {
  int own;
  int *pointer;
};

void point(Holder &holder);

#ifdef LIBRARY
void point(Holder &holder) {
#pragma omp target
  {
    holder.own = counter + 4;
#ifdef SECOND
    holder.pointer = &counter;
#else
    holder.pointer = &holder.own;
#endif
  }
}
#else
int main() {
  static Holder holder;
  int seen = 0;
#pragma omp target enter data map(to : holder)
  point(holder);
#pragma omp target map(from : seen)
  {
    counter = 5;
    seen = *holder.pointer;
  }
  return seen != 5;
}
#endif
