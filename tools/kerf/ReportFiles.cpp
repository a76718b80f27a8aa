#include "tools/kerf/ReportFiles.h"

#include "support/Embed.h"

KERF_EMBED(reportPage, KERF_SOURCE_DIR "/tools/kerf/Report.html")
KERF_EMBED(reportScript, KERF_SOURCE_DIR "/tools/kerf/Report.js")

kerf::ReportFiles kerf::reportFiles() { return {reportPage(), reportScript()}; }
