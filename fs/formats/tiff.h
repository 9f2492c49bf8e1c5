/* What reading and writing TIFF files share. */
#pragma once

#include "fs/formats/manifest.h"

#define TIFF_PAGES_MAX 65535
