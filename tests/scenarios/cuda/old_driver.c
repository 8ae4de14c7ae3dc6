// A driver that lacks most of the functions that the plugin needs.
int cuInit(unsigned flags) { return 0; }
