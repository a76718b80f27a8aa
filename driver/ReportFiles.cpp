#include "driver/ReportFiles.h"

#include "ir/Embed.h"

KERF_EMBED(reportPage, KERF_SOURCE_DIR "/driver/Report.html")
KERF_EMBED(reportScript, KERF_SOURCE_DIR "/driver/Report.js")

kerf::ReportFiles kerf::reportFiles() { return {reportPage(), reportScript()}; }
