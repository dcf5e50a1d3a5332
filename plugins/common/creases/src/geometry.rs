//! Points, segments and convex polygons in the plane.

use std::ops::{Add, Mul, Sub};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

pub const fn point(x: f64, y: f64) -> Point {
    Point { x, y }
}

impl Add for Point {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        point(self.x + other.x, self.y + other.y)
    }
}

impl Sub for Point {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        point(self.x - other.x, self.y - other.y)
    }
}

impl Mul<f64> for Point {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        point(self.x * factor, self.y * factor)
    }
}

impl Point {
    pub fn dot(self, other: Self) -> f64 {
        self.x * other.x + self.y * other.y
    }

    pub fn cross(self, other: Self) -> f64 {
        self.x * other.y - self.y * other.x
    }

    pub fn length(self) -> f64 {
        self.dot(self).sqrt()
    }
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub low: Point,
    pub high: Point,
}

impl Bounds {
    pub fn of(points: impl IntoIterator<Item = Point>) -> Self {
        let empty = Self { low: point(f64::MAX, f64::MAX), high: point(f64::MIN, f64::MIN) };
        points.into_iter().fold(empty, |Self { low, high }, p| Self {
            low: point(low.x.min(p.x), low.y.min(p.y)),
            high: point(high.x.max(p.x), high.y.max(p.y)),
        })
    }

    /// Whether the gap between the two is under `gap`. A negative gap asks for an overlap.
    pub fn near(&self, other: &Self, gap: f64) -> bool {
        self.low.x < other.high.x + gap
            && other.low.x < self.high.x + gap
            && self.low.y < other.high.y + gap
            && other.low.y < self.high.y + gap
    }
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub from: Point,
    pub to: Point,
    pub direction: Point,
    pub length: f64,
    pub bounds: Bounds,
}

impl Segment {
    pub fn new(from: Point, to: Point) -> Self {
        let length = (to - from).length();
        Self { from, to, direction: (to - from) * (1.0 / length), length, bounds: Bounds::of([from, to]) }
    }

    pub fn along(&self, p: Point) -> f64 {
        self.direction.dot(p - self.from)
    }

    /// The distance from the segment's line, positive on its left.
    pub fn offset(&self, p: Point) -> f64 {
        self.direction.cross(p - self.from)
    }

    /// Where the two cross, if the ends of each are clear of the other's line.
    pub fn crossing(&self, other: &Self, tolerance: f64) -> Option<Point> {
        let straddles = |a: f64, b: f64| a.min(b) < -tolerance && a.max(b) > tolerance;
        let start = self.offset(other.from);
        let end = self.offset(other.to);
        (straddles(start, end) && straddles(other.offset(self.from), other.offset(self.to)))
            .then(|| other.from + (other.to - other.from) * (start / (start - end)))
    }

    /// The stretch of this segment that the other runs along, as distances from the start.
    pub fn shared(&self, other: &Self, tolerance: f64) -> Option<(f64, f64)> {
        let start = self.along(other.from);
        let end = self.along(other.to);
        let low = start.min(end).max(0.0);
        let high = start.max(end).min(self.length);
        let offset = |at: f64| self.offset(other.from + (other.to - other.from) * ((at - start) / (end - start)));
        let parallel = self.direction.cross(other.direction).abs() < 0.1;
        (parallel && low < high && offset(low).abs() <= tolerance && offset(high).abs() <= tolerance)
            .then_some((low, high))
    }
}

/// A convex polygon, with its inside on the left of every side.
pub struct Polygon {
    pub sides: Vec<Segment>,
    pub bounds: Bounds,
}

impl Polygon {
    pub fn new(corners: &[Point]) -> Self {
        Self { sides: around(corners).map(|(a, b)| Segment::new(a, b)).collect(), bounds: Bounds::of(corners.to_vec()) }
    }

    /// Whether some of the segment lies more than `depth` inside.
    pub fn is_entered_by(&self, segment: &Segment, depth: f64) -> bool {
        let mut low = 0.0_f64;
        let mut high = 1.0_f64;
        for side in &self.sides {
            let start = side.offset(segment.from) - depth;
            let end = side.offset(segment.to) - depth;
            match (start > 0.0, end > 0.0) {
                (false, false) => return false,
                (false, true) => low = low.max(start / (start - end)),
                (true, false) => high = high.min(start / (start - end)),
                (true, true) => {}
            }
        }
        low < high
    }

    /// Whether some point of this polygon lies more than `depth` inside all the others.
    pub fn overlaps(&self, others: &[&Self], depth: f64) -> bool {
        let mut corners = Vec::with_capacity(2 * self.sides.len());
        corners.extend(self.sides.iter().map(|side| side.from));
        let mut kept = Vec::with_capacity(corners.capacity());
        for side in others.iter().flat_map(|other| &other.sides) {
            let mut previous = corners[corners.len() - 1];
            let mut start = side.offset(previous) - depth;
            for &corner in &corners {
                let end = side.offset(corner) - depth;
                if (start > 0.0) != (end > 0.0) {
                    kept.push(previous + (corner - previous) * (start / (start - end)));
                }
                if end > 0.0 {
                    kept.push(corner);
                }
                (previous, start) = (corner, end);
            }
            if kept.is_empty() {
                return false;
            }
            std::mem::swap(&mut corners, &mut kept);
            kept.clear();
        }
        true
    }
}

/// Each item of a ring with the one after it.
pub fn around<T: Copy>(ring: &[T]) -> impl Iterator<Item = (T, T)> {
    (0..ring.len()).map(|i| (ring[i], ring[(i + 1) % ring.len()]))
}
