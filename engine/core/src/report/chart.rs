//! Lays out the two kinds of chart: curves over the steps, and rows of intervals.

use super::curve::smoothed;
use super::estimate::RecordedEstimate;
use super::html::{number, shorten};
use super::picture::{Anchor, Colour, Picture, Point, Shape};

pub(super) const PALETTE: [Colour; 8] =
    [0x2563eb, 0xe8710a, 0x0f9d74, 0xc2338f, 0x7c5cdb, 0x0e9fc4, 0x8a6d1d, 0xd93636];
pub(super) const GREY: Colour = 0x8792a2;
const INK: Colour = 0x1b2430;
const LABEL: Colour = 0x5b6676;
const GRID: Colour = 0xe7eaef;
const SWAP: Colour = 0x9333ea;
const TEXT_SIZE: f64 = 12.0;
/// A little above the mean, since no font is measured.
const LETTER_WIDTH: f64 = 7.0;

#[derive(Clone, Copy)]
pub(super) enum ChartSize {
    Large,
    Small,
}

pub(super) struct Series {
    pub name: String,
    pub colour: Colour,
    pub marks: Marks,
}

pub(super) enum Marks {
    Curve(Vec<Point>),
    Estimates(Vec<(f64, RecordedEstimate)>),
}

/// A label, and an estimate for each name of the legend.
pub(super) type IntervalRow = (String, Vec<Option<RecordedEstimate>>);

/// `swaps` are marked with dashed lines.
pub(super) fn curves(title: &str, size: ChartSize, series: &[Series], last_step: u64, swaps: &[u64]) -> Picture {
    let (width, height) = match size {
        ChartSize::Large => (600.0, 320.0),
        ChartSize::Small => (390.0, 210.0),
    };
    let mut picture = Picture::titled(title, width, height);
    let mut values = Vec::new();
    for series in series {
        match &series.marks {
            Marks::Curve(points) => values.extend(points.iter().map(|point| point.1)),
            Marks::Estimates(estimates) => values.extend(estimates.iter().flat_map(|(_, estimate)| extent(estimate))),
        }
    }
    if values.is_empty() {
        return picture.saying("No figures yet");
    }
    let named = series.iter().filter(|series| !series.name.is_empty()).map(|series| (&*series.name, series.colour));
    let is_explained = matches!(size, ChartSize::Large) && !swaps.is_empty();
    let top = picture.legend(named.chain(is_explained.then_some(("plugin swap", SWAP))));
    picture.height += (top - 60.0).max(0.0);
    let left = 56.0;
    let right = width - 22.0;
    let bottom = picture.height - 40.0;
    let y = Axis::around(&values, bottom, top);
    let last_step = last_step.max(1) as f64;
    let x = Axis { least: 0.0, greatest: last_step, tick: round_step(last_step / 6.0).max(1.0), from: left, to: right };
    for (at, label) in y.ticks() {
        picture.line(vec![(left, at), (right, at)], GRID, 1.0);
        picture.label((left - 8.0, at), label, Anchor::End);
    }
    x.ticks().for_each(|(at, label)| picture.label((at, bottom + 14.0), label, Anchor::Middle));
    picture.label(((left + right) / 2.0, bottom + 29.0), "step".into(), Anchor::Middle);
    for at in swaps.iter().map(|step| x.place(*step as f64 - 0.5)) {
        for dash in (top as u32..bottom as u32 - 5).step_by(14).map(f64::from) {
            picture.line(vec![(at, dash), (at, dash + 6.0)], SWAP, 1.0);
        }
    }

    let place = |points: &[Point]| points.iter().map(|point| (x.place(point.0), y.place(point.1))).collect::<Vec<_>>();
    // All the pale curves come first, so that none covers another's trend.
    for Series { colour, marks, .. } in series {
        if let Marks::Curve(points) = marks {
            picture.line(place(points), paler(*colour), 1.0);
        }
    }
    for &Series { colour, ref marks, .. } in series {
        match marks {
            Marks::Curve(points) if points.len() == 1 => picture.dot(place(points)[0], colour, 3.0),
            Marks::Curve(points) => picture.line(place(smoothed(points).as_ref().unwrap_or(points)), colour, 2.0),
            Marks::Estimates(estimates) => {
                for (step, estimate) in estimates {
                    let [low, mean, high] = extent(estimate).map(|value| (x.place(*step), y.place(value)));
                    picture.line(vec![low, high], colour, 1.5);
                    picture.dot(mean, colour, if estimates.len() > 20 { 2.5 } else { 4.0 });
                }
            }
        }
    }
    picture
}

pub(super) fn intervals(title: &str, legend: &[(&str, Colour)], rows: &[IntervalRow]) -> Picture {
    let mut picture = Picture::titled(title, 600.0, 320.0);
    let values: Vec<f64> = rows.iter().flat_map(|(_, row)| row.iter().flatten()).flat_map(extent).collect();
    if values.is_empty() {
        return picture.saying("No held-out evaluation");
    }
    let top = picture.legend(legend.iter().copied());
    picture.height = picture.height.max(top + 30.0 + (rows.len() * (16 * legend.len() + 14)) as f64);
    let labels: Vec<String> = rows.iter().map(|(label, _)| shorten(label, 26)).collect();
    let left = 30.0 + LETTER_WIDTH * labels.iter().map(|label| label.chars().count()).max().unwrap_or(0) as f64;
    let right = picture.width - 72.0;
    let bottom = picture.height - 30.0;
    let x = Axis::around(&values, left, right);
    for (at, label) in x.ticks() {
        picture.line(vec![(at, top), (at, bottom)], GRID, 1.0);
        picture.label((at, bottom + 14.0), label, Anchor::Middle);
    }
    let pitch = (bottom - top) / rows.len() as f64;
    for (index, (label, (_, row))) in labels.into_iter().zip(rows).enumerate() {
        let middle = top + pitch * (index as f64 + 0.5);
        picture.label((14.0, middle), label, Anchor::Start);
        for (place, (estimate, &(_, colour))) in row.iter().zip(legend).enumerate() {
            let Some(estimate) = estimate else { continue };
            let y = middle + 16.0 * (place as f64 - (legend.len() - 1) as f64 / 2.0);
            let [low, mean, high] = extent(estimate).map(|value| (x.place(value), y));
            picture.line(vec![low, high], colour, 2.0);
            picture.dot(mean, colour, 4.5);
            let at = (picture.width - 14.0, y);
            let text = number(estimate.mean);
            picture.shapes.push(Shape::Text { at, text, colour, size: TEXT_SIZE, anchor: Anchor::End });
        }
    }
    picture
}

fn extent(estimate: &RecordedEstimate) -> [f64; 3] {
    let (low, high) = estimate.interval.unwrap_or((estimate.mean, estimate.mean));
    [low, estimate.mean, high]
}

fn paler(colour: Colour) -> Colour {
    Colour::from_be_bytes(colour.to_be_bytes().map(|part| u8::MAX - (u8::MAX - part) / 3)) & 0xff_ffff
}

struct Axis {
    least: f64,
    greatest: f64,
    tick: f64,
    from: f64,
    to: f64,
}

impl Axis {
    /// From a round number below the values to one above them.
    fn around(values: &[f64], from: f64, to: f64) -> Self {
        let values = || values.iter().map(|value| value.clamp(-1e300, 1e300));
        let mut least = values().fold(f64::MAX, f64::min);
        let mut greatest = values().fold(f64::MIN, f64::max);
        if greatest - least <= (greatest.abs() * 1e-4).max(1e-12) {
            let is_zero = least.abs() < 1e-12;
            least = if is_zero { 0.0 } else { least.min(0.0) };
            greatest = if is_zero { 1.0 } else { greatest.max(0.0) };
        }
        let tick = round_step((greatest - least) / 5.0);
        // An interval that barely passes a round number is not worth another tick.
        let low = (least / tick + 0.1).floor() * tick;
        let high = (greatest / tick - 0.1).ceil() * tick;
        Self { least: low.min(least), greatest: high.max(greatest), tick, from, to }
    }

    fn place(&self, value: f64) -> f64 {
        self.from + (self.to - self.from) * ((value - self.least) / (self.greatest - self.least)).clamp(0.0, 1.0)
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.tick.log10() - 1e-9).ceil().max(0.0) as usize;
        let counts = (self.least / self.tick - 1e-6).ceil() as i64..=(self.greatest / self.tick + 1e-6).floor() as i64;
        counts.take(12).map(|count| count as f64 * self.tick).map(move |value| {
            let is_plain = value == 0.0 || (1e-4..1e6).contains(&value.abs());
            (self.place(value), if is_plain { format!("{value:.decimals$}") } else { format!("{value:.1e}") })
        })
    }
}

/// The least of 1, 2 or 5 times a power of ten that is about `rough` or more.
fn round_step(rough: f64) -> f64 {
    let power = 10f64.powf(rough.log10().floor());
    power * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= rough * 0.85).unwrap_or(10.0)
}

impl Picture {
    fn titled(title: &str, width: f64, height: f64) -> Self {
        let text = shorten(title, (width / 8.0) as usize);
        let heading = Shape::Text { at: (14.0, 20.0), text, colour: INK, size: 15.0, anchor: Anchor::Start };
        Self { title: shorten(title, 200), width, height, shapes: vec![heading] }
    }

    fn saying(mut self, text: &str) -> Self {
        self.label((self.width / 2.0, self.height / 2.0), text.into(), Anchor::Middle);
        self
    }

    /// Returns where the free space below it begins.
    fn legend<'a>(&mut self, entries: impl Iterator<Item = (&'a str, Colour)>) -> f64 {
        let mut x = self.width;
        let mut y = 24.0;
        for (name, colour) in entries {
            let name = shorten(name, 44);
            let width = 28.0 + LETTER_WIDTH * name.chars().count() as f64;
            if x + width > self.width {
                x = 14.0;
                y += 18.0;
            }
            self.dot((x + 4.0, y), colour, 4.0);
            self.label((x + 13.0, y), name, Anchor::Start);
            x += width;
        }
        y + 18.0
    }

    fn line(&mut self, points: Vec<Point>, colour: Colour, width: f64) {
        self.shapes.push(Shape::Line { points, colour, width });
    }

    fn dot(&mut self, at: Point, colour: Colour, radius: f64) {
        self.shapes.push(Shape::Dot { at, colour, radius });
    }

    fn label(&mut self, at: Point, text: String, anchor: Anchor) {
        self.shapes.push(Shape::Text { at, text, colour: LABEL, size: TEXT_SIZE, anchor });
    }
}
