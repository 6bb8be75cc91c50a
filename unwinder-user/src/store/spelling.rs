//! How the model's enums are written in the store. None of this may change within a format.

use crate::profile::{FrameKind, Mode};

pub fn parse_mode(name: &str) -> Result<Mode, String> {
    Mode::ALL.into_iter().find(|mode| mode.name() == name).ok_or_else(|| {
        format!("`{name}` is not a mode: use one of {}", Mode::ALL.map(Mode::name).join(", "))
    })
}

pub fn kind_code(kind: FrameKind) -> i64 {
    match kind {
        FrameKind::Python => 1,
        FrameKind::Native => 2,
        FrameKind::Kernel => 3,
        FrameKind::Jit => 4,
        FrameKind::Trampoline => 5,
        FrameKind::Generated => 6,
        FrameKind::Incomplete => 7,
        FrameKind::Label => 8,
    }
}

pub fn parse_kind(code: i64) -> Option<FrameKind> {
    FrameKind::ALL.into_iter().find(|&kind| kind_code(kind) == code)
}
