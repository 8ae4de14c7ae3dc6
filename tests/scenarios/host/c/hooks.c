// Calls into the program from inside dlopen, before and after this library's image is registered.
// As a plugin, it exports the table of the plugin that it is linked against.

void before_registration(void);
void after_registration(void);

// Registration has priority 101.
__attribute__((constructor(100))) static void early(void) { before_registration(); }

__attribute__((constructor)) static void late(void) { after_registration(); }
