"""The exact optimum of the pinball loss, with or without a penalty. The entry is in `exact`.

`ladder` tries the methods in turn until `certificate` accepts an answer. The first are `pilot`,
`smoothing` and `collapse`, and the fallbacks are `aggregation`, `direct` and `barrier`. All but the
last reduce the rows to a `program` in memory, which `finish` solves.
Around the ladder, `grid` fits many quantiles and `working_set` chooses a penalised fit's columns.
"""
