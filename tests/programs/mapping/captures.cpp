// What a C++ region captures: lambdas, objects, references and private copies.
// RUN:
// RUN: strict
// LLVM-DIFFERS: it loses alignments above 16, and leaves a lambda's `this` pointing at the host
#include "check.h"

template <typename Body> static void on_device(int count, Body body) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < count; i++)
    body(i);
}

static void lambda_reaches_device_copies() {
  int data[4] = {0}, *pointer = data, scale = 3;
#pragma omp target data map(tofrom : data) map(to : scale)
  {
    scale = -1;
    on_device(4, [&](int i) { data[i] = i * scale; });
    on_device(4, [=](int i) { pointer[i] += 100; });
    CHECK_EQ(data[3], 0);
  }
  CHECK_EQ(data[3], 109);
}

static void lambda_still_works_on_the_host() {
  int count = 0;
  auto increment = [&] { count++; };
#pragma omp target map(tofrom : count)
  increment();
  increment();
  CHECK_EQ(count, 2);
}

struct Accumulator {
  int total, *values;

  void add(int count) {
#pragma omp target map(tofrom : total) map(to : values[0 : count])
    for (int i = 0; i < count; i++)
      total += values[i];
  }

  void double_through_lambda() {
#pragma omp target data map(tofrom : this[0 : 1])
    on_device(1, [this](int) { total *= 2; });
  }
};

static void members_are_mapped_through_this() {
  int values[3] = {1, 2, 3};
  Accumulator accumulator{10, values};
  accumulator.add(3);
  CHECK_EQ(accumulator.total, 16);
  CHECK(accumulator.values == values && !is_present(&accumulator));
}

static void lambda_captures_this() {
  Accumulator accumulator{10, nullptr};
  accumulator.double_through_lambda();
  CHECK_EQ(accumulator.total, 20);
}

static void reference_member_is_followed() {
  int target = 1;
  struct {
    int &reference;
  } holder{target};
#pragma omp target map(tofrom : holder.reference)
  holder.reference++;
  CHECK_EQ(target, 2);
  CHECK(&holder.reference == &target);
}

static void firstprivate_aggregates_are_copies() {
  char odd[3] = {1, 2, 3};
  struct {
    double weight;
    int count;
  } pair{0.5, 8};
  static int large[5000];
  large[4999] = 7;
  int sum = 0;
  // The private copy comes from the host, even though the device has an older one.
#pragma omp target data map(to : odd)
  {
    odd[2] = 30;
#pragma omp target firstprivate(odd, pair, large) map(from : sum)
    {
      sum = odd[2] + pair.weight * pair.count + large[4999];
      odd[2] = pair.count = large[4999] = 0;
    }
  }
  CHECK_EQ(sum, 41);
  CHECK(odd[2] == 30 && pair.count == 8 && large[4999] == 7 && !is_present(large));
}

template <size_t Alignment> static void alignment_is_kept() {
  struct alignas(Alignment) Block {
    char first, second;
    double value;
  } whole{}, part{};
  char *mapped, *member;
#pragma omp target map(to : whole, part.second, part.value) map(from : mapped, member)
  {
    mapped = &whole.first;
    member = &part.second;
  }
  CHECK_EQ((size_t)mapped % Alignment, 0);
  CHECK_EQ((size_t)member % Alignment, 1);
}

int main(int argc, char **argv) {
  lambda_reaches_device_copies();
  lambda_still_works_on_the_host();
  members_are_mapped_through_this();
  reference_member_is_followed();
  firstprivate_aggregates_are_copies();
  alignment_is_kept<8>();
  if (is_case(argc, argv, "strict")) {
    lambda_captures_this();
    alignment_is_kept<64>();
    alignment_is_kept<256>();
    alignment_is_kept<4096>();
  }
}
