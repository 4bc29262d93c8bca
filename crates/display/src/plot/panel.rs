//! One pair of axes, and what is drawn between them.

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::{Axis, Scale};
use super::{Drawn, GRID, INK, Role, fitted, printable, text, width_of};

/// How a line's points are drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shape {
    /// Joined by straight strokes.
    #[default]
    Joined,
    /// Joined, with a dot on each.
    Dotted,
    /// Each value holds until the next point.
    Steps,
    /// Dots alone.
    Points,
}

/// A series of points.
#[derive(Clone, Debug, Default)]
pub struct Line {
    /// Lines of one name share an entry in the legend. With no name it has none.
    pub name: String,
    /// Decides its colour.
    pub role: Role,
    /// Each is (x, y).
    pub points: Vec<(f64, f64)>,
    /// How they are drawn.
    pub shape: Shape,
    /// Whiskers, each (x, lowest y, highest y). An infinite end reaches the panel's edge.
    pub intervals: Vec<(f64, f64, f64)>,
}

/// A dashed stroke across a panel, at one x.
#[derive(Clone, Debug, Default)]
pub struct Marker {
    /// Where.
    pub x: f64,
    /// Written beside it.
    pub label: String,
    /// Decides its colour.
    pub role: Role,
}

/// One pair of axes.
#[derive(Clone, Debug, Default)]
pub struct Panel {
    /// Names the y axis too.
    pub title: String,
    /// Names the x axis.
    pub x_label: String,
    /// Places on the x axis, with their names. With none, it shows numbers.
    pub x_ticks: Vec<(f64, String)>,
    /// How the x axis spreads its values.
    pub x_scale: Scale,
    /// How the y axis does.
    pub y_scale: Scale,
    /// Whether the y axis counts things.
    pub is_whole: bool,
    /// Whether x runs down the page and y across it, which leaves room for long `x_ticks`.
    pub is_sideways: bool,
    /// A y to draw a stroke at, such as that of no difference.
    pub level: Option<f64>,
    /// What it shows.
    pub lines: Vec<Line>,
    /// Values of x to point out.
    pub markers: Vec<Marker>,
}

/// Where a panel's axes lie, in pixels.
struct Frame {
    x: Axis,
    y: Axis,
    is_sideways: bool,
    left: i32,
    right: i32,
    top: i32,
    bottom: i32,
}

impl Frame {
    /// The pixel at these shares of the x axis and the y axis.
    fn pixel(&self, x: f64, y: f64) -> (i32, i32) {
        #[allow(clippy::cast_possible_truncation, reason = "a share is at most 1")]
        let along =
            |from: i32, to: i32, share: f64| from + (f64::from(to - from) * share).round() as i32;
        match self.is_sideways {
            true => (
                along(self.left, self.right, y),
                along(self.top, self.bottom, x),
            ),
            false => (
                along(self.left, self.right, x),
                along(self.bottom, self.top, y),
            ),
        }
    }

    fn point(&self, (x, y): (f64, f64)) -> Option<(i32, i32)> {
        Some(self.pixel(self.x.share(x)?, self.y.share(y)?))
    }
}

impl Panel {
    pub(super) fn draw<B: DrawingBackend<ErrorType: 'static>>(
        &self,
        area: &DrawingArea<B, Shift>,
        scale: u32,
    ) -> Drawn {
        // An empty panel keeps its neighbours as wide as those of other rows.
        if self.title.is_empty() && self.lines.is_empty() {
            return Ok(());
        }
        let unit = scale.cast_signed();
        let title = fitted(
            &self.title,
            16,
            (area.dim_in_pixel().0 / scale).saturating_sub(24),
        )?;
        area.draw_text(&title, &text(16, scale), (16 * unit, 6 * unit))?;
        let frame = self.draw_axes(area, scale)?;
        if let Some(y) = self.level.and_then(|it| frame.y.share(it)) {
            let ends = [frame.pixel(0.0, y), frame.pixel(1.0, y)];
            area.draw(&PathElement::new(ends, INK.stroke_width(scale)))?;
        }
        // The first line is the subject's. Drawn under the others, it shows which one it follows.
        for line in &self.lines {
            let mut stroke = line.role.stroke(scale);
            if self.is_whole || line.shape != Shape::Joined {
                stroke = stroke.stroke_width(2 * scale);
            }
            line.draw(area, &frame, stroke, scale)?;
        }
        for (row, marker) in (0..).zip(&self.markers) {
            let Some(x) = frame.x.share(marker.x) else {
                continue;
            };
            let (ends, stroke) = (
                [1.0, 0.0].map(|y| frame.pixel(x, y)),
                marker.role.stroke(scale),
            );
            area.draw(&DashedPathElement::new(
                ends,
                5 * unit,
                4 * unit,
                stroke.stroke_width(scale),
            ))?;
            let (side, gap) = if x > 0.5 {
                (HPos::Right, -5)
            } else {
                (HPos::Left, 5)
            };
            let label = text(14, scale).pos(Pos::new(side, VPos::Top));
            let place = (ends[0].0 + gap * unit, ends[0].1 + (2 + 16 * row) * unit);
            area.draw_text(&printable(&marker.label), &label, place)?;
        }
        Ok(())
    }

    fn axes(&self) -> (Axis, Axis) {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let intervals = self.lines.iter().flat_map(|line| &line.intervals);
        let xs = (points().map(|it| it.0))
            .chain(self.markers.iter().map(|it| it.x))
            .chain(self.x_ticks.iter().map(|it| it.0));
        let ys = (points().map(|it| it.1))
            .chain(intervals.flat_map(|it| [it.1, it.2]))
            .chain(self.level);
        let is_plain =
            self.markers.is_empty() && self.lines.iter().all(|it| it.shape == Shape::Joined);
        let margin = match self.x_ticks.len() {
            _ if is_plain => 0.0,
            ticks @ 2.. if self.is_sideways => 0.5 / ticks as f64,
            _ => 0.04,
        };
        (
            Axis::around(xs, self.x_scale, margin),
            Axis::around(ys, self.y_scale, 0.06),
        )
    }

    fn draw_axes<B: DrawingBackend<ErrorType: 'static>>(
        &self,
        area: &DrawingArea<B, Shift>,
        scale: u32,
    ) -> Drawn<Frame> {
        let (unit, (width, height)) = (scale.cast_signed(), area.dim_in_pixel());
        let (x, y) = self.axes();
        let x_ticks = match self.x_ticks.is_empty() {
            true => x.ticks(8),
            false => self.x_ticks.clone(),
        };
        let mut y_ticks = y.ticks(if self.is_sideways { 12 } else { 7 });
        y_ticks.retain(|it| !self.is_whole || it.0.fract() == 0.0);
        let (room, mut widest) = (width / scale / 2, 28);
        for (_, name) in if self.is_sideways { &x_ticks } else { &y_ticks } {
            widest = width_of(name, 14)?.clamp(widest, room.max(widest));
        }
        let frame = Frame {
            x,
            y,
            is_sideways: self.is_sideways,
            left: (widest + 24).cast_signed() * unit,
            right: width.cast_signed() - 28 * unit,
            top: 30 * unit,
            bottom: height.cast_signed() - 48 * unit,
        };
        let ink = INK.stroke_width(scale);
        let tick = |name: &str, is_left: bool, (x, y): (i32, i32)| -> Drawn {
            let (foot, step, anchor) = match is_left {
                true => (
                    (frame.left, y),
                    (-4 * unit, 0),
                    Pos::new(HPos::Right, VPos::Center),
                ),
                false => (
                    (x, frame.bottom),
                    (0, 4 * unit),
                    Pos::new(HPos::Center, VPos::Top),
                ),
            };
            let out = |steps: i32| (foot.0 + steps * step.0, foot.1 + steps * step.1);
            area.draw(&PathElement::new([foot, out(1)], ink))?;
            Ok(area.draw_text(
                &fitted(name, 14, room)?,
                &text(14, scale).pos(anchor),
                out(2),
            )?)
        };
        for (value, name) in &y_ticks {
            let y = frame.y.share(*value).unwrap_or(0.0);
            let ends = [frame.pixel(0.0, y), frame.pixel(1.0, y)];
            area.draw(&PathElement::new(ends, GRID.stroke_width(scale)))?;
            tick(name, !self.is_sideways, ends[0])?;
        }
        for (value, name) in &x_ticks {
            let x = frame.x.share(*value).unwrap_or(0.0);
            tick(name, self.is_sideways, frame.pixel(x, 0.0))?;
        }
        let corner = (frame.left, frame.bottom);
        for end in [(frame.left, frame.top), (frame.right, frame.bottom)] {
            area.draw(&PathElement::new([corner, end], ink))?;
        }
        let label = text(14, scale).pos(Pos::new(HPos::Center, VPos::Top));
        let place = ((frame.left + frame.right) / 2, frame.bottom + 28 * unit);
        area.draw_text(&printable(&self.x_label), &label, place)?;
        Ok(frame)
    }
}

impl Line {
    fn draw<B: DrawingBackend<ErrorType: 'static>>(
        &self,
        area: &DrawingArea<B, Shift>,
        frame: &Frame,
        stroke: ShapeStyle,
        scale: u32,
    ) -> Drawn {
        let mut path = Vec::new();
        for (at, &point) in self.points.iter().enumerate() {
            if self.shape == Shape::Steps && at > 0 {
                path.extend(frame.point((point.0, self.points[at - 1].1)));
            }
            path.extend(frame.point(point));
        }
        path.dedup();
        if self.shape != Shape::Points {
            // In a bitmap, plotters tears a thick line at each sharp bend.
            let piece = if scale > 1 { 2 } else { path.len().max(1) };
            for piece in path.windows(piece) {
                area.draw(&PathElement::new(piece, stroke))?;
            }
        }
        for &(x, low, high) in &self.intervals {
            if let Some(x) = frame.x.share(x) {
                let ends = [
                    frame.y.share(low).unwrap_or(0.0),
                    frame.y.share(high).unwrap_or(1.0),
                ];
                let ends = ends.map(|y| frame.pixel(x, y));
                if ends[0] != ends[1] {
                    area.draw(&PathElement::new(ends, stroke))?;
                }
            }
        }
        if matches!(self.shape, Shape::Dotted | Shape::Points) {
            for point in path {
                area.draw(&Circle::new(point, 4 * scale, stroke.color.filled()))?;
            }
        }
        Ok(())
    }
}
