//! Names for the kernel's code.

use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Kernel, Source};
use blazesym::symbolize::{Input, Symbolizer};

use crate::profile::{Frame, FrameKind, function_name};

/// Reads the kernel's table on first use.
pub struct KernelSymbols {
    symbolizer: Symbolizer,
    source: Source<'static>,
}

impl KernelSymbols {
    pub fn new() -> Self {
        let kernel = Kernel { vmlinux: MaybeDefault::None, debug_syms: false, ..Kernel::default() };
        let symbolizer =
            Symbolizer::builder().enable_auto_reload(false).enable_code_info(false).build();
        Self { symbolizer, source: kernel.into() }
    }

    pub fn frame(&self, address: u64) -> Frame {
        let found = self.symbolizer.symbolize_single(&self.source, Input::AbsAddr(address));
        // An address would tell whoever reads the profile where the kernel lies.
        let symbol = found.ok().and_then(|found| found.into_sym());
        Frame::new(
            FrameKind::Kernel,
            symbol.as_ref().map_or("[unknown]", |symbol| function_name(&symbol.name)),
        )
    }
}
