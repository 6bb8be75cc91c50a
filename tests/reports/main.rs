//! Reports, formats and the HTML view, end to end.
