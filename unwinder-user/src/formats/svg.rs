//! The flame graph as an SVG picture, drawn by inferno.

use std::io::{self, Write};

pub(super) use inferno::flamegraph::color::Color;
use inferno::flamegraph::color::{BackgroundColor, PaletteMap};
use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};

use super::{folded, spelling};
use crate::profile::{Frame, FrameKind, Profile};

const LEGEND: &str = "blue: Python, orange: native, green: kernel";
pub(super) const GREY: Color = Color { r: 205, g: 205, b: 210 };
const WHITE: Color = Color { r: 255, g: 255, b: 255 };
const LONGEST_TITLE: usize = 110;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let subtitle = format!("{} ({LEGEND})", spelling::summary(profile));
    draw(profile, &subtitle, colour, out)
}

/// A flame graph whose frames have the given colours.
pub(super) fn draw(
    profile: &Profile,
    subtitle: &str,
    colour: impl Fn(&Frame) -> Color,
    out: &mut dyn Write,
) -> io::Result<()> {
    let labels: Vec<_> = profile.frames.iter().map(label).collect();
    let mut palette = PaletteMap::default();
    palette.insert("", GREY);
    for (label, frame) in labels.iter().zip(&profile.frames) {
        palette.insert(label, colour(frame));
    }
    let lines: Vec<_> = (folded::lines(profile, &labels).into_iter())
        .filter(|&(_, count)| count > 0)
        .map(|(stack, count)| format!("{stack} {count}"))
        .collect();
    if lines.is_empty() {
        let size = r#"xmlns="http://www.w3.org/2000/svg" width="400" height="60""#;
        return writeln!(out, r#"<svg {size}><text x="20" y="35">No samples</text></svg>"#);
    }
    let mut options = Options::default();
    options.title =
        spelling::printable(&profile.header.title).chars().take(LONGEST_TITLE).collect();
    options.subtitle = Some(subtitle.to_owned());
    options.bgcolors = Some(BackgroundColor::Flat(WHITE));
    // One deep stack would otherwise push all the rest below the first screen.
    options.direction = Direction::Inverted;
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.palette_map = Some(&mut palette);
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

/// inferno reads a number after a space as a second count, and a line after `# ` as a comment.
fn label(frame: &Frame) -> String {
    let label = spelling::frame(frame);
    let ends_in_number = label.ends_with(|c: char| c.is_ascii_digit() || c == '.');
    if ends_in_number || label.starts_with('#') { label.replace(' ', "\u{a0}") } else { label }
}

/// The hue tells the kind. The shade only sets neighbours apart, and is the same in every run.
pub(super) fn colour(frame: &Frame) -> Color {
    let shade =
        (crc32fast::hash(frame.name.as_bytes()).wrapping_add(frame.line % 36 * 13) % 36) as u8;
    let (r, g, b) = match frame.kind {
        FrameKind::Python => (120 + shade, 172 + shade / 2, 240),
        FrameKind::Native => (248, 170 + shade, 90 + shade),
        FrameKind::Kernel => (110 + shade, 200 + shade / 2, 140 + shade / 2),
        FrameKind::Jit | FrameKind::Trampoline | FrameKind::Generated => (195, 160 + shade, 240),
        FrameKind::Incomplete => (240, 120, 120),
        FrameKind::Label => return GREY,
    };
    Color { r, g, b }
}
