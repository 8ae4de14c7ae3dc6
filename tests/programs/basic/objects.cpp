// Member functions, references and templates offload like C.
#include "check.h"

#include <vector>

template <typename T> class Scaler {
  T factor;
  int uses = 0;

public:
  explicit Scaler(T factor) : factor(factor) {}
  int use_count() const { return uses; }

  void apply(std::vector<T> &values, T &total) {
    T *data = values.data();
    size_t count = values.size();
#pragma omp target map(data[0 : count], total, uses) map(to : factor)
    {
      for (size_t i = 0; i < count; i++)
        total += data[i] *= factor;
      uses++;
    }
  }
};

template <typename T> void scale() {
  std::vector<T> values(100, 2);
  T total = 0;
  Scaler<T> scaler(3);
  scaler.apply(values, total);
  CHECK(values[99] == 6 && total == 600 && scaler.use_count() == 1);
}

int main() {
  scale<int>();
  scale<double>();
}
