// Virtual calls in a kernel. From clang 22 on, the classes' tables are registered with the runtime.
// COMPILERS: clang-22 clang-23
// clang 23's device code imports a function that the runtime it is linked against here lacks.
// FLAGS: -Xoffload-linker -zundefs -Wno-unused-command-line-argument -Wno-openmp-mapping
#include "check.h"

#pragma omp begin declare target
int sides = 4;

struct Shape {
  virtual int corners() const { return 0; }
};

struct Polygon final : Shape {
  int corners() const override { return sides; }
};
#pragma omp end declare target

static void object_made_on_the_device() {
  Shape *shape;
  int corners = 0;
#pragma omp target map(from : shape)
  shape = new Polygon;
#pragma omp target is_device_ptr(shape) map(from : corners)
  {
    corners = shape->corners();
    delete static_cast<Polygon *>(shape);
  }
  CHECK_EQ(corners, 4);
}

static void object_made_on_the_host(int device) {
  Polygon polygon;
  int corners = 0;
#pragma omp target device(device)
  sides = 10 + device;
#pragma omp target device(device) map(to : polygon) map(from : corners)
  {
    Shape *volatile shape = &polygon;
    corners = shape->corners();
  }
  CHECK_EQ(corners, 10 + device);
}

int main() {
  sides = -1;
  object_made_on_the_device();
  // clang 22 calls through the host's table.
  for (int device = 0; __clang_major__ >= 23 && device < omp_get_num_devices(); device++)
    object_made_on_the_host(device);
}
