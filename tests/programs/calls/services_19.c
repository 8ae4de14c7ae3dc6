// The same services, for the client symbol and the opcodes of LLVM 19.
// COMPILERS: clang-19
// LLVM-DIFFERS: its CPU devices serve no calls
// STDOUT: before, written, printed 7 times, put
// STDERR: complained 7 times
#define CLIENT_OF_LLVM_19
#include "services.c"
