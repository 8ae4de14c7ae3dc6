// Uses interop objects on the probe plugin, which logs its calls between this program's marks.
#include "check.h"
#include <stdint.h>

typedef struct {
  uint32_t version, flags;
  int thread;
} call_t;
enum { TARGET, TARGETSYNC };
enum { FOR_DISPATCH = 1 };

omp_interop_t __tgt_interop_get(void *, int, int64_t, int, void *, call_t *, void *);
int __tgt_interop_use60(void *, omp_interop_t, call_t *, void *);
int __tgt_interop_release(void *, omp_interop_t, call_t *, void *);
void __tgt_target_sync(void *, int, void *, void *);
int ompx_interop_add_completion_callback(omp_interop_t, void (*)(omp_interop_t, void *), void *);

static void mark(const char *text) { fprintf(stderr, "probe: > %s\n", text); }

static void completed(omp_interop_t object, void *text) {
  CHECK_EQ(omp_get_interop_int(object, omp_ipr_device_num, NULL), 1);
  mark(text);
}

static void *queue_of(omp_interop_t object) {
  return omp_get_interop_ptr(object, omp_ipr_targetsync, NULL);
}

static void check_properties(omp_interop_t object, const char *api) {
  int cuda = strcmp(api, "cuda_driver") == 0, code = -99;
  CHECK_EQ(omp_get_interop_int(object, omp_ipr_fr_id, &code), cuda ? omp_ifr_cuda_driver : 7);
  CHECK_EQ(code, omp_irc_success);
  CHECK_EQ(omp_get_interop_int(object, omp_ipr_vendor, NULL), cuda ? 11 : 1);
  CHECK(!strcmp(omp_get_interop_str(object, omp_ipr_fr_name, NULL), api));
  CHECK(!strcmp(omp_get_interop_str(object, omp_ipr_vendor_name, NULL), cuda ? "nvidia" : "amd"));
  CHECK_EQ(omp_get_interop_ptr(object, omp_ipr_device, &code), cuda ? 0 : 0xa0);
  CHECK_EQ(code, omp_irc_success);
  CHECK_EQ(omp_get_interop_ptr(object, omp_ipr_device_context, &code), cuda ? 0xc0 : 0);
  CHECK_EQ(code, cuda ? omp_irc_success : omp_irc_no_value);

  CHECK_EQ(omp_get_interop_int(object, omp_ipr_targetsync, &code), 0);
  CHECK_EQ(code, omp_irc_type_ptr);
  CHECK(omp_get_interop_ptr(object, omp_ipr_fr_name, &code) == NULL && code == omp_irc_type_str);
  CHECK(omp_get_interop_str(object, omp_ipr_vendor, &code) == NULL && code == omp_irc_type_int);
  CHECK(strstr(omp_get_interop_rc_desc(object, code), "omp_get_interop_int"));

  int outside[] = {omp_ipr_first - 1, omp_get_num_interop_properties(object), INT32_MIN};
  for (int i = 0; i < 3; i++) {
    CHECK(omp_get_interop_int(object, outside[i], &code) == 0 && code == omp_irc_out_of_range);
    CHECK(omp_get_interop_name(object, outside[i]) == NULL);
  }
  CHECK(!strcmp(omp_get_interop_name(object, omp_ipr_device_context), "device_context"));
  CHECK(!strcmp(omp_get_interop_type_desc(object, omp_ipr_targetsync),
                cuda ? "CUstream" : "hsa_queue_t *"));
}

static void directives(void) {
  omp_interop_t first, second;
#pragma omp interop init(targetsync : first)
#pragma omp interop init(target, targetsync : second)
  check_properties(first, getenv("PROBE_API"));
  CHECK(queue_of(first) && queue_of(second) && queue_of(first) != queue_of(second));

  CHECK_EQ(ompx_interop_add_completion_callback(first, completed, "callback"), omp_irc_success);
  CHECK_EQ(ompx_interop_add_completion_callback(NULL, completed, NULL), omp_irc_other);
  mark("use");
#pragma omp interop use(first)
  mark("destroy");
#pragma omp interop destroy(first) destroy(second)
  CHECK(first == omp_interop_none && second == omp_interop_none);
}

static void newer_calls(void) {
  call_t plain = {0}, dispatch = {.flags = FOR_DISPATCH};
  omp_interop_t object = __tgt_interop_get(NULL, TARGET, -1, 0, NULL, &plain, NULL);
  CHECK(object && !queue_of(object));
  mark("use60 and release");
  CHECK_EQ(__tgt_interop_use60(NULL, object, &plain, NULL), 0);
  CHECK_EQ(__tgt_interop_release(NULL, object, &plain, NULL), 0);

  object = __tgt_interop_get(NULL, TARGETSYNC, 1, 0, NULL, &dispatch, NULL);
  CHECK(queue_of(object));
  CHECK(object == __tgt_interop_get(NULL, TARGETSYNC, 1, 0, NULL, &dispatch, NULL));
  mark("another thread's sync");
  __tgt_target_sync(NULL, 5, NULL, NULL);
  mark("sync");
  __tgt_target_sync(NULL, 0, NULL, NULL);
}

int main(void) {
  omp_set_default_device(1);
#pragma omp target
  {
  }
  directives();
  newer_calls();
}
