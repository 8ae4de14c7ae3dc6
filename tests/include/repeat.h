// REPEAT_N(F) expands to N calls of the macro F, with distinct numbers that do not start with 0.
#pragma once

#define TEN(F, n) F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7) F(n##8) F(n##9)
#define THIRTY(F, n) TEN(F, n##0) TEN(F, n##1) TEN(F, n##2)
#define HUNDRED(F, n)                                                                              \
  THIRTY(F, n) TEN(F, n##3) TEN(F, n##4) TEN(F, n##5) TEN(F, n##6) TEN(F, n##7) TEN(F, n##8)       \
      TEN(F, n##9)

#define REPEAT_1(F) F(1)
#define REPEAT_2(F) REPEAT_1(F) F(2)
#define REPEAT_3(F) REPEAT_2(F) F(3)
#define REPEAT_4(F) REPEAT_3(F) F(4)
#define REPEAT_5(F) REPEAT_4(F) F(5)
#define REPEAT_6(F) REPEAT_5(F) F(6)
#define REPEAT_7(F) REPEAT_6(F) F(7)
#define REPEAT_30(F) THIRTY(F, 1)
#define REPEAT_60(F) THIRTY(F, 1) THIRTY(F, 2)
#define REPEAT_300(F) HUNDRED(F, 1) HUNDRED(F, 2) HUNDRED(F, 3)
