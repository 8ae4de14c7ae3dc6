// The program puts packets on an interop object's queue, and `use` and `destroy` wait for them.
#include "client.h"

int main(void) {
#pragma omp target
  {}
  omp_interop_t object = omp_interop_none;
#pragma omp interop init(targetsync : object)
  CHECK(!strcmp(omp_get_interop_str(object, omp_ipr_fr_name, NULL), "hsa"));
  hsa_agent_t agent = {(uint64_t)omp_get_interop_ptr(object, omp_ipr_device, NULL)};
  hsa_device_type_t type;
  CHECK_EQ(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type), HSA_STATUS_SUCCESS);
  CHECK_EQ(type, HSA_DEVICE_TYPE_GPU);

  hsa_queue_t *queue = omp_get_interop_ptr(object, omp_ipr_targetsync, NULL);
  hsa_signal_t first = new_signal(), second = new_signal();
  submit_barrier(queue, first);
  CHECK_EQ(hsa_signal_load_scacquire(first), 1);
#pragma omp interop use(object)
  CHECK_EQ(hsa_signal_load_scacquire(first), 0);
  submit_barrier(queue, second);
#pragma omp interop destroy(object)
  CHECK_EQ(hsa_signal_load_scacquire(second), 0);
}
