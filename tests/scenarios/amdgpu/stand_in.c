// Uses the stand-in directly: the other tests prove something only if it catches these mistakes.
#include "client.h"

#include <unistd.h>

static hsa_agent_t cpu, gpu;

static hsa_status_t note_agent(hsa_agent_t agent, void *unused) {
  hsa_device_type_t type;
  hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
  hsa_agent_t *first = type == HSA_DEVICE_TYPE_CPU ? &cpu : &gpu;
  if (!first->handle)
    *first = agent;
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t take_pool(hsa_amd_memory_pool_t pool, void *result) {
  *(hsa_amd_memory_pool_t *)result = pool;
  return HSA_STATUS_INFO_BREAK;
}

static int *allocate(hsa_agent_t agent) {
  hsa_amd_memory_pool_t pool;
  void *memory;
  hsa_amd_agent_iterate_memory_pools(agent, take_pool, &pool);
  CHECK_EQ(hsa_amd_memory_pool_allocate(pool, 64, 0, &memory), HSA_STATUS_SUCCESS);
  return memory;
}

static void await(hsa_signal_t signal) {
  hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED);
}

static void ignore_error(hsa_status_t status, hsa_queue_t *queue, void *data) {}

int main(int argc, char **argv) {
  CHECK_EQ(hsa_init(), HSA_STATUS_SUCCESS);
  hsa_iterate_agents(note_agent, NULL);
  int pageable, *device = allocate(gpu), *host = allocate(cpu);
  if (!is_case(argc, argv, "no-access"))
    hsa_amd_agents_allow_access(1, &gpu, NULL, host);

  hsa_signal_t up = new_signal(), unordered = new_signal(), ordered = new_signal();
  int *source = is_case(argc, argv, "pageable") ? &pageable : host;
  host[0] = host[1] = host[2] = 7;
  hsa_amd_memory_async_copy(device, gpu, source, cpu, 4, 0, NULL, up);
  hsa_amd_memory_async_copy(host + 1, cpu, device, gpu, 4, 0, NULL, unordered);
  hsa_amd_memory_async_copy(host + 2, cpu, device, gpu, 4, 1, &up, ordered);
  if (is_case(argc, argv, "reused-signal"))
    hsa_signal_store_screlease(up, 1);

  // Nothing runs unasked, and a copy that does not depend on the upload overtakes it.
  usleep(20000);
  host[0] = 8;
  await(unordered);
  await(ordered);
  CHECK(host[1] != 7 && host[1] != 8 && host[2] == 8);

  hsa_queue_t *queue;
  hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, ignore_error, NULL, 0, 0, &queue);
  if (is_case(argc, argv, "early-doorbell"))
    hsa_signal_store_screlease(queue->doorbell_signal, hsa_queue_add_write_index_relaxed(queue, 1));
  hsa_signal_t done = new_signal();
  hsa_barrier_and_packet_t *packet = submit_barrier(queue, done);
  if (is_case(argc, argv, "late-body"))
    packet->dep_signal[0] = up;
  await(done);
}
