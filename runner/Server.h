// The runner's end of Protocol.h. Its replies go to standard output.

#pragma once

#include <stdbool.h>
#include <stdio.h>

/// Answers until `requests` end. Returns whether the last one was whole.
bool kerfServe(FILE *requests);
/// Answers the request in progress, whose code has crashed or hung. It is safe
/// in a signal handler.
void kerfReportStrike(const char *message);
