// Kernels take from 0 to 300 arguments, each in its place.
#include "check.h"
#include "repeat.h"

unsigned long digest;
#pragma omp declare target(digest)

#define DECLARE(n) volatile long source##n = 7 * n; long argument##n = source##n;
#define MIX(n) digest = 31 * digest + argument##n;
#define NONE(F)

// The digest is a global, so the kernel's only arguments are the scalars.
#define CHECK_ARGUMENTS(EACH)                                                                      \
  {                                                                                                \
    EACH(DECLARE)                                                                                  \
    _Pragma("omp target") { digest = 1; EACH(MIX) }                                                \
    digest = 1;                                                                                    \
    EACH(MIX)                                                                                      \
    unsigned long expected = digest;                                                               \
    digest = 0;                                                                                    \
    _Pragma("omp target update from(digest)")                                                      \
    CHECK_EQ(digest, expected);                                                                    \
  }

static void scalars_of_every_width(void) {
  signed char tiny = -3;
  short small = -300;
  float single = 1.5f;
  double twice = -0.25, sum = 0;
#pragma omp target map(from : sum)
  sum = tiny + small + single + twice;
  CHECK(sum == -301.75);
}

int main(void) {
  CHECK_ARGUMENTS(NONE)
  CHECK_ARGUMENTS(REPEAT_1)
  CHECK_ARGUMENTS(REPEAT_4)
  CHECK_ARGUMENTS(REPEAT_5)
  CHECK_ARGUMENTS(REPEAT_6)
  CHECK_ARGUMENTS(REPEAT_7)
  CHECK_ARGUMENTS(REPEAT_60)
  CHECK_ARGUMENTS(REPEAT_300)
  scalars_of_every_width();
}
