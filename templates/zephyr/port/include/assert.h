/* Zephyr would drop the application's assertions unless its own, slow ones were on too. */
#undef assert
#ifdef NDEBUG
#define assert(condition) ((void)0)
#else
#define assert(condition) ((condition) ? (void)0 : port_assertion_failed(#condition))
#endif

#if !defined(static_assert) && !defined(__cplusplus)
#define static_assert _Static_assert
#endif

__attribute__((noreturn)) void port_assertion_failed(const char *condition);
