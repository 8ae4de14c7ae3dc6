// For programs that call the HSA runtime themselves. It is preloaded, so its functions are weak.
#pragma once

#include "check.h"

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#pragma weak hsa_agent_get_info
#pragma weak hsa_amd_agent_iterate_memory_pools
#pragma weak hsa_amd_agents_allow_access
#pragma weak hsa_amd_memory_async_copy
#pragma weak hsa_amd_memory_pool_allocate
#pragma weak hsa_init
#pragma weak hsa_iterate_agents
#pragma weak hsa_queue_add_write_index_relaxed
#pragma weak hsa_queue_create
#pragma weak hsa_signal_create
#pragma weak hsa_signal_load_scacquire
#pragma weak hsa_signal_store_screlease
#pragma weak hsa_signal_wait_scacquire

static inline hsa_signal_t new_signal(void) {
  hsa_signal_t signal;
  CHECK_EQ(hsa_signal_create(1, 0, NULL, &signal), HSA_STATUS_SUCCESS);
  return signal;
}

// Publishes a barrier packet that completes `done`.
static inline hsa_barrier_and_packet_t *submit_barrier(hsa_queue_t *queue, hsa_signal_t done) {
  uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
  hsa_barrier_and_packet_t *packet = queue->base_address;
  packet += index % queue->size;
  *packet = (hsa_barrier_and_packet_t){.header = packet->header, .completion_signal = done};
  uint16_t header = HSA_PACKET_TYPE_BARRIER_AND |
                    HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
                    HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
  __atomic_store_n(&packet->header, header, __ATOMIC_RELEASE);
  hsa_signal_store_screlease(queue->doorbell_signal, index);
  return packet;
}
