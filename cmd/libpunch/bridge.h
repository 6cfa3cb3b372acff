/* The declarations that the Go files use. cgo declares each exported function after this, so the
 * compiler refuses any whose signature is not the one in punch.h. */
#pragma once

#include "punch.h"

/* Go has no const, but cgo keeps a typedef's name. */
typedef const char const_char;
typedef const void const_void;
typedef const punch_config const_config;
typedef const punch_host_options const_host_options;
typedef const punch_listen_options const_listen_options;
typedef const punch_session_options const_session_options;
typedef const punch_message const_message;
typedef const punch_query const_query;
typedef const punch_tunnel_port const_tunnel_port;

enum { ERROR_TEXT_SIZE = 1024 };

/* Returns the calling thread's buffer of ERROR_TEXT_SIZE bytes for punch_last_error. */
char *thread_error_text(void);
