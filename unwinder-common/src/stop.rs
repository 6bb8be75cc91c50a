//! Every way in which a walk can end.

macro_rules! stops {
    ($($(#[doc = $meaning:literal])+ $variant:ident = $name:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(bytemuck::NoUninit, bytemuck::Zeroable)]
        #[repr(u8)]
        pub enum Stop {
            /// The walk reached the thread's outermost frame.
            Root = 0,
            /// The kernel lacks a mapping or a rule, and the agent has to go on.
            Cold,
            $($(#[doc = $meaning])+ $variant,)+
        }

        impl Stop {
            /// The ends that make a stack incomplete.
            pub const REASONS: &[Self] = &[$(Self::$variant),+];

            /// As in `[incomplete: NAME]`.
            pub fn name(self) -> &'static str {
                match self {
                    Self::Root => "root",
                    Self::Cold => "cold",
                    $(Self::$variant => $name,)+
                }
            }

            /// What the reason means, and what helps.
            pub fn meaning(self) -> &'static str {
                match self {
                    Self::Root | Self::Cold => "",
                    $(Self::$variant => concat!($($meaning),+),)+
                }
            }
        }
    };
}

stops! {
    /// The code has no unwind rules, and none could be derived from its instructions. Add CFI
    /// directives to the assembly.
    NoUnwindInfo = "no-unwind-info",
    /// A function keeps no frame pointer, and nothing else describes it or `--unwind fp` forbids
    /// the rest.
    NoFramePointer = "no-frame-pointer",
    /// A step did not land in code, or not just after a call. The function's unwind rules, or
    /// those derived for it, are wrong at this instruction.
    BadReturnAddress = "bad-return-address",
    /// A step did not move up the stack. The function's unwind rules are wrong at this
    /// instruction, or it was switching stacks.
    BadStackPointer = "bad-stack-pointer",
    /// A rule needs a register whose value a callee has overwritten.
    LostRegister = "lost-register",
    /// A page of the stack was swapped out or not mapped.
    StackUnreadable = "stack-unreadable",
    /// The sample met new code, and the copy of the stack that the agent needed ended early.
    /// Later samples of the same code are whole.
    StackCopy = "stack-copy",
    /// The stack has more frames than a sample holds. The leaf end is kept.
    TooDeep = "too-deep",
    /// A library was replaced by another at the same address just before the sample.
    MappingChanged = "mapping-changed",
    /// A mapped file could not be opened, or is not an ELF file.
    FileUnreadable = "file-unreadable",
    /// The process is a 32-bit one, which unwinder does not walk.
    ThirtyTwoBit = "32-bit",
    /// The sample came before the agent had found the interpreter in a new process.
    PythonNotReady = "python-not-ready",
    /// A Python frame was swapped out or not mapped.
    PythonUnreadable = "python-unreadable",
    /// The interpreter was in the middle of linking or unlinking a frame.
    PythonChanging = "python-changing",
    /// A waiting thread went on while the agent read its stack, or before it could.
    WokeEarly = "woke-early",
    /// The Python frames do not match the native frames that evaluate them. Both are kept, but
    /// their order is not known.
    Merge = "merge",
}

impl Stop {
    pub fn from_code(code: u8) -> Option<Self> {
        let mut all = [Self::Root, Self::Cold].into_iter().chain(Self::REASONS.iter().copied());
        all.find(|stop| *stop as u8 == code)
    }
}
