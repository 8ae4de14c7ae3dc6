// A library that is not a usable plugin, in the way that a macro selects.

#if defined(OTHER_VERSION)
const unsigned OFFLOAD_PLUGIN_ABI_VERSION = 9999;
#elif defined(MISSING_SYMBOL)
extern int nobody_defines_this;
int *needed = &nobody_defines_this;
#endif
