//! Plots as SVG or PNG, in the one theme that all commands share.
//!
//! The font is compiled in, so a host needs none of its own.

mod axis;
mod panel;

use std::fs;
use std::path::PathBuf;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::register_font;
use plotters::style::text_anchor::{HPos, Pos, VPos};

pub use self::axis::Scale;
pub use self::panel::{Line, Marker, Panel, Shape};

const FONT: &str = "sans-serif";
const INK: RGBColor = RGBColor(0x22, 0x22, 0x22);
const GRID: RGBColor = RGBColor(0xe4, 0xe4, 0xe4);
/// From the palette of Okabe and Ito, which colour-blind readers can tell apart.
const BASELINE: RGBColor = RGBColor(0xd5, 0x5e, 0x00);
const OTHERS: [RGBColor; 5] = [
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0x00, 0x72, 0xb2),
];
const WIDTH: u32 = 1100;
/// The title, and each line of the legend.
const HEAD: u32 = 48;
const LEGEND_LINE: u32 = 24;
/// A PNG has this many pixels for each unit of an SVG, in each direction.
const PNG_SCALE: u32 = 2;

/// Why a plot could not be made.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A file that a plot can be written to.
#[derive(Clone)]
pub struct PlotFile {
    path: PathBuf,
    is_png: bool,
}

impl PlotFile {
    /// For clap, so that a wrong name is refused before any work is done.
    pub fn parse(name: &str) -> Result<Self, String> {
        let path = PathBuf::from(name);
        let is = |format| {
            path.extension()
                .is_some_and(|it| it.eq_ignore_ascii_case(format))
        };
        let is_png = is("png");
        if !is_png && !is("svg") {
            return Err("the name must end in .svg or .png".to_owned());
        }
        match path
            .parent()
            .filter(|it| !it.as_os_str().is_empty() && !it.is_dir())
        {
            Some(folder) => Err(format!(
                "there is no folder {}; create it",
                folder.display()
            )),
            None => Ok(Self { path, is_png }),
        }
    }
}

/// What a line stands for, which decides its look.
#[derive(Clone, Copy, Debug, Default)]
pub enum Role {
    /// What the plot is about.
    #[default]
    Subject,
    /// What that replaces.
    Baseline,
    /// The others, numbered.
    Other(usize),
}

/// Panels under one title and one legend.
#[derive(Clone, Debug, Default)]
pub struct Figure {
    /// One line.
    pub title: String,
    /// Each row's height, and its panels. The figure is 1100 wide.
    pub rows: Vec<(u32, Vec<Panel>)>,
}

type Drawn<T = ()> = Result<T, Box<dyn std::error::Error>>;
/// A line of the legend, and its place.
type Entry<'a> = (&'a Line, [u32; 2]);

impl Figure {
    /// Writes it in the format that the file's name asks for.
    pub fn save(&self, file: &PlotFile) -> Result<(), Error> {
        let bytes = match file.is_png {
            true => self.render_png(),
            false => self.render_svg().map(String::into_bytes),
        };
        let written = bytes.and_then(|bytes| Ok(fs::write(&file.path, bytes)?));
        written.map_err(|error| Error(format!("cannot write {}: {error}", file.path.display())))
    }

    /// An `svg` element, for a file or a page. All its words are escaped.
    pub fn svg(&self) -> Result<String, Error> {
        (self.render_svg()).map_err(|error| Error(format!("cannot draw a plot: {error}")))
    }

    fn render_svg(&self) -> Drawn<String> {
        let mut svg = String::new();
        let size = (WIDTH, self.height()?);
        self.draw(&SVGBackend::with_string(&mut svg, size).into(), 1)?;
        Ok(svg)
    }

    fn render_png(&self) -> Drawn<Vec<u8>> {
        let (width, height) = (PNG_SCALE * WIDTH, PNG_SCALE * self.height()?);
        let mut pixels = vec![0; 3 * width as usize * height as usize];
        self.draw(
            &BitMapBackend::with_buffer(&mut pixels, (width, height)).into(),
            PNG_SCALE,
        )?;
        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, width, height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header()?.write_image_data(&pixels)?;
        Ok(png)
    }

    fn height(&self) -> Drawn<u32> {
        register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
            .map_err(|_| "the font is damaged")?;
        Ok(self.legend()?.1 + self.rows.iter().map(|row| row.0).sum::<u32>())
    }

    /// The first line of each name, with its entry's place; and where the legend ends.
    fn legend(&self) -> Drawn<(Vec<Entry<'_>>, u32)> {
        let (mut x, mut y, mut entries) = (16, HEAD + 6, Vec::<(&Line, _)>::new());
        let panels = self.rows.iter().flat_map(|row| &row.1);
        for line in panels.flat_map(|panel| &panel.lines) {
            if !line.name.is_empty() && entries.iter().all(|it| it.0.name != line.name) {
                let width = 52 + width_of(&line.name, 15)?;
                if x > 16 && x + width > WIDTH {
                    (x, y) = (16, y + LEGEND_LINE);
                }
                entries.push((line, [x, y]));
                x += width;
            }
        }
        let end = if entries.is_empty() { HEAD } else { y + 18 };
        Ok((entries, end))
    }

    fn draw<B: DrawingBackend<ErrorType: 'static>>(
        &self,
        page: &DrawingArea<B, Shift>,
        scale: u32,
    ) -> Drawn {
        let unit = scale.cast_signed();
        page.fill(&WHITE)?;
        let title = fitted(&self.title, 21, WIDTH - 32)?;
        page.draw_text(&title, &text(21, scale), (16 * unit, 14 * unit))?;
        let (entries, head) = self.legend()?;
        for (line, place) in entries {
            let [x, y] = place.map(|it| (it * scale).cast_signed());
            let label = text(15, scale).pos(Pos::new(HPos::Left, VPos::Center));
            let stroke = line.role.stroke(scale);
            page.draw(&PathElement::new([(x, y), (x + 24 * unit, y)], stroke))?;
            page.draw_text(&printable(&line.name), &label, (x + 30 * unit, y))?;
        }
        let (_, mut rest) = page.split_vertically(head * scale);
        for (height, panels) in &self.rows {
            let row;
            (row, rest) = rest.split_vertically(height * scale);
            for (area, panel) in row.split_evenly((1, panels.len())).iter().zip(panels) {
                panel.draw(area, scale)?;
            }
        }
        Ok(page.present()?)
    }
}

impl Role {
    fn stroke(self, scale: u32) -> ShapeStyle {
        match self {
            Self::Subject => INK.stroke_width(4 * scale),
            Self::Baseline => BASELINE.stroke_width(2 * scale),
            Self::Other(number) => OTHERS[number % OTHERS.len()].stroke_width(2 * scale),
        }
    }
}

fn text(size: u32, scale: u32) -> TextStyle<'static> {
    (FONT, size * scale).into_font().color(&INK)
}

/// plotters escapes markup, but XML has no place for control characters, nor for these two.
fn printable(words: &str) -> String {
    crate::text::printable(words).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// In the units of an SVG.
fn width_of(words: &str, size: u32) -> Drawn<u32> {
    Ok((FONT, size).into_font().box_size(&printable(words))?.0)
}

/// `words`, printable, without as much of their middle as must go to fit them into `width`.
fn fitted(words: &str, size: u32, width: u32) -> Drawn<String> {
    let chars = Vec::from_iter(printable(words).chars());
    let (mut shown, mut kept) = (String::from_iter(&chars), chars.len() / 2);
    while kept > 0 && width_of(&shown, size)? > width {
        kept = kept * 15 / 16;
        let ends = [&chars[..kept], &['…'], &chars[chars.len() - kept..]];
        shown = String::from_iter(ends.concat());
    }
    Ok(shown)
}
