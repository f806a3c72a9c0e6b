#pragma once

/// Marks what evloom's shared libraries export.
#define EVLOOM_API __attribute__((visibility("default")))
