//! Shapes that are drawn alike as SVG and as PNG.

use plotters::prelude::{self as plot, BitMapBackend, Color, IntoDrawingArea, IntoFont, RGBColor};
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::html::{escape, wrap};
use crate::{Error, Result};

pub(super) type Point = (f64, f64);
/// As `0xRRGGBB`.
pub(super) type Colour = u32;

/// The name is our own, since plotters has one table of fonts for the whole process.
const FONT: &str = "rollout-engine-report";
/// Plotters does not smooth wide lines, so a PNG is drawn this much larger than the SVG, and then halved.
const ENLARGEMENT: f64 = 3.0;

pub(super) struct Picture {
    pub title: String,
    pub width: f64,
    pub height: f64,
    pub shapes: Vec<Shape>,
}

pub(super) enum Shape {
    Line { points: Vec<Point>, colour: Colour, width: f64 },
    Dot { at: Point, colour: Colour, radius: f64 },
    Text { at: Point, text: String, colour: Colour, size: f64, anchor: Anchor },
}

#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Start,
    Middle,
    End,
}

impl Picture {
    pub fn to_svg(&self) -> String {
        let Self { width, height, .. } = self;
        let shapes: String = self.shapes.iter().map(Shape::to_svg).collect();
        format!(r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{}">{shapes}</svg>"#, escape(&self.title))
    }

    pub fn to_png(&self) -> Result<Vec<u8>> {
        let draw = || -> Result<Vec<u8>, Box<dyn std::error::Error>> {
            let [width, height] = [self.width, self.height].map(|side| (side * ENLARGEMENT / 2.0) as u32);
            let large = self.paint(2 * width, 2 * height)?;
            let mut file = Vec::new();
            let mut encoder = png::Encoder::new(&mut file, width, height);
            encoder.set_color(png::ColorType::Rgb);
            let mut writer = encoder.write_header()?;
            writer.write_image_data(&halved(&large, width as usize))?;
            writer.finish()?;
            Ok(file)
        };
        draw().map_err(|cause| Error::Engine(format!("cannot draw the plot \"{}\": {cause}", self.title)))
    }

    fn paint(&self, width: u32, height: u32) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        plotters::style::register_font(FONT, plot::FontStyle::Normal, dejavu::sans::regular())
            .map_err(|_| "the font is damaged")?;
        let mut pixels = vec![u8::MAX; 3 * width as usize * height as usize];
        let canvas = BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area();
        let scaled = |length: f64| (length * ENLARGEMENT).round() as i32;
        let place = |(x, y): Point| (scaled(x), scaled(y));
        let rgb = |colour: &Colour| RGBColor((colour >> 16) as u8, (colour >> 8) as u8, *colour as u8);
        let dot = |at, radius, colour| canvas.draw(&plot::Circle::new(place(at), radius, rgb(colour).filled()));
        for shape in &self.shapes {
            match shape {
                // Piece by piece, since plotters draws spikes at sharp corners.
                Shape::Line { points, colour, width } => {
                    for ends in points.windows(2).map(|ends| [place(ends[0]), place(ends[1])]) {
                        canvas.draw(&plot::PathElement::new(ends, rgb(colour).stroke_width(scaled(*width) as u32)))?;
                    }
                    points.iter().try_for_each(|corner| dot(*corner, scaled(*width) / 2, colour))?;
                }
                Shape::Dot { at, colour, radius } => dot(*at, scaled(*radius), colour)?,
                Shape::Text { at, text, colour, size, anchor } => {
                    let side = [HPos::Left, HPos::Center, HPos::Right][*anchor as usize];
                    let style = (FONT, size * ENLARGEMENT * 1.1).into_font().color(&rgb(colour));
                    let at = place((at.0, at.1 + size * 0.25));
                    canvas.draw_text(text, &style.pos(Pos::new(side, VPos::Center)), at)?;
                }
            }
        }
        drop(canvas);
        Ok(pixels)
    }
}

/// The pictures as SVG, in one element of the page.
pub(super) fn charts(class: &str, pictures: &[Picture]) -> String {
    wrap("div", class, &pictures.iter().map(Picture::to_svg).collect::<String>())
}

/// The mean of each 2×2 RGB pixels. `width` is that of the result.
fn halved(pixels: &[u8], width: usize) -> Vec<u8> {
    let mut small = Vec::with_capacity(pixels.len() / 4);
    for (upper, lower) in pixels.chunks_exact(12 * width).map(|rows| rows.split_at(6 * width)) {
        small.extend((0..3 * width).map(|index| {
            let at = index / 3 * 6 + index % 3;
            ((upper[at] as u16 + upper[at + 3] as u16 + lower[at] as u16 + lower[at + 3] as u16) / 4) as u8
        }));
    }
    small
}

impl Shape {
    fn to_svg(&self) -> String {
        match self {
            Self::Line { points, colour, width } => {
                let points: String = points.iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
                format!(r##"<polyline points="{points}" stroke="#{colour:06x}" stroke-width="{width}"/>"##)
            }
            Self::Dot { at: (x, y), colour, radius } => {
                format!(r##"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}" fill="#{colour:06x}"/>"##)
            }
            Self::Text { at: (x, y), text, colour, size, anchor } => {
                let anchor = ["start", "middle", "end"][*anchor as usize];
                let text = escape(text);
                let style = format!(r##"fill="#{colour:06x}" font-size="{size}" text-anchor="{anchor}""##);
                format!(r#"<text x="{x:.1}" y="{y:.1}" {style}>{text}</text>"#)
            }
        }
    }
}
