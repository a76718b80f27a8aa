// Transposes squares of vectors in registers.

#pragma once

#include "codegen/emit/Emitter.h"

namespace kerf::cpu {

/// Copies the part of a matrix that lies in two spans, which are aligned to
/// `lanes`. `load` gets lanes along the rows, and `store` along the columns.
void emitTransposition(
    Emitter &e, const Span &rows, const SymInt &rowCount, const Span &columns,
    const SymInt &columnCount, int64_t lanes,
    function_ref<Value(const SymInt &row, const SymInt &column, const Lanes &)>
        load,
    function_ref<void(Value, const SymInt &row, const SymInt &column,
                      const Lanes &)>
        store);

} // namespace kerf::cpu
