#include "cache/origin/open.h"
