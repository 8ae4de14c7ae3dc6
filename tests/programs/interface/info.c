// Each bit of LIBOMPTARGET_INFO prints its own lines, in LLVM's words.
// COMPILERS: clang-22
// FLAGS: -g
// RUN: LIBOMPTARGET_INFO=1
// STDERR: omptarget device 0 info: Entering OpenMP data region with being_mapper at
// STDERR: info.c:104:1 with 1 arguments:
// STDERR: info: to(values)[16]
// STDERR: info: Entering OpenMP kernel at
// STDERR: info: Updating data within the OpenMP data region with update_mapper at
// STDERR: info: use_address(nowhere)[0]
// STDERR: info: Exiting OpenMP data region with end_nowait_mapper at
// NOT-STDERR: Ptr
// RUN: LIBOMPTARGET_INFO=2
// STDERR: info: Mapping exists with HstPtrBegin=0x0000
// STDERR: Size=16, DynRefCount=2 (incremented), HoldRefCount=0, Name=values
// STDERR: DynRefCount=1 (decremented), HoldRefCount=0
// STDERR: DynRefCount=1 (update suppressed), HoldRefCount=0
// STDERR: DynRefCount=0 (reset, delayed deletion), HoldRefCount=0
// NOT-STDERR: map entry
// RUN: LIBOMPTARGET_INFO=4
// STDERR: info: OpenMP Host-Device pointer mappings after block at
// STDERR: info: Host Ptr           Target Ptr         Size (B) DynRefCount HoldRefCount Declaration
// STDERR: 16       1           0            values at
// STDERR: info.c:102:7
// STDERR: 4        INF         0            step at unknown:0:0
// NOT-STDERR: Name=
// RUN: LIBOMPTARGET_INFO=8
// STDERR: info: Creating new map entry with HstPtrBase=0x0000
// STDERR: , TgtAllocBegin=0x0000
// STDERR: info: Removing map entry with HstPtrBegin=0x0000
// NOT-STDERR: exists
// RUN: LIBOMPTARGET_INFO=16
// STDERR: device 0 info: Launching kernel __omp_offloading_
// NOT-STDERR: Name=
// RUN: LIBOMPTARGET_INFO=32
// STDERR: info: Copying data from host to device, HstPtr=0x0000
// STDERR: info: Copying data from device to host, TgtPtr=0x0000
// NOT-STDERR: RefCount
// RUN: LIBOMPTARGET_INFO=64
// STDERR: info: variable nowhere does not have a valid device counterpart
// NOT-STDERR: values
// RUN: flag
// STDERR: info: Copying data from device to host
// NOT-STDERR: host to device
// RUN: dump
// STDOUT: info: OpenMP Host-Device pointer mappings after block at libomptarget:0:0:
// STDOUT: omptarget device 1 info: OpenMP Host-Device pointer mappings table empty
// STDOUT: 16       1           0            values at
// RUN: OMPTARGET_DUMP_OFFLOAD_ENTRIES=0
// STDERR: Device 0 offload entries:
// STDERR: kernel: __omp_offloading_
// STDERR: global var.: step
// LLVM-DIFFERS: its list is empty
// RUN: OMPTARGET_DUMP_OFFLOAD_ENTRIES=1
// LLVM-DIFFERS: it loads every device
#include "check.h"

void __tgt_set_info_flag(unsigned);
void ompx_dump_mapping_tables(void);

int step = 1;
#pragma omp declare target(step)

#line 101
int main(int argc, char **argv) {
  int values[4] = {0}, *nowhere = &argc;

#pragma omp target enter data map(to : values)
  if (is_case(argc, argv, "flag"))
    __tgt_set_info_flag(16 | 32);
  if (is_case(argc, argv, "dump"))
    ompx_dump_mapping_tables();
#pragma omp target map(values)
  values[0] += step;
#pragma omp target update from(values)
#pragma omp target data use_device_ptr(nowhere)
  CHECK_EQ(values[0], 1);
#pragma omp target exit data map(delete : values) nowait
#pragma omp taskwait
}
