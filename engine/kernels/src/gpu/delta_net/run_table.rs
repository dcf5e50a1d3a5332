//! Cuts runs into chunks, and orders them into waves. `delta_net/layout.cuh` reads this.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use candle_core::{Device, Tensor};

use super::{CHUNK_TOKENS, TAIL};
use crate::Result;
use crate::gpu::tables::{NONE, upload};
use crate::ops::Run;

const RUN_WORDS: usize = 5;
const JUNCTION_WORDS: usize = 3;

/// Where one of the convolution's inputs lies, or its gradient.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    /// Before a sequence's start.
    Nowhere,
    Row(usize),
    Tail {
        slot: u32,
        age: usize,
    },
}

impl Place {
    fn word(self) -> usize {
        match self {
            Self::Nowhere => NONE,
            Self::Row(row) => row,
            Self::Tail { slot, age } => NONE - 1 - (slot as usize * TAIL + age),
        }
    }

    fn tail_of(slot: Option<u32>) -> [Self; TAIL] {
        std::array::from_fn(|age| slot.map_or(Self::Nowhere, |slot| Self::Tail { slot, age }))
    }
}

/// Runs that can go through their chunks at the same time.
pub(super) struct Wave {
    pub words: Tensor,
    pub runs: usize,
    /// The slots that its first runs start from. The rest start from zeros.
    pub starts: Vec<u32>,
}

/// All layers of a pass read one upload.
pub(crate) struct RunTable {
    pub(super) chunks: Tensor,
    pub(super) chunk_count: usize,
    /// A run comes after the one that it goes on from.
    pub(super) waves: Vec<Wave>,
    /// The inputs that are read from outside their chunk, and then the lists that they point to.
    pub(super) junctions: Tensor,
    pub(super) junction_count: usize,
}

/// A run, with its place among the others.
struct Placed<'a> {
    run: &'a Run,
    first_chunk: usize,
    depth: usize,
    is_leaf: bool,
    /// Its last inputs.
    tail: [Place; TAIL],
}

impl Placed<'_> {
    /// Leaves are most of the work, so they all wait for the last wave and fill the device together.
    fn wave(&self) -> usize {
        if self.is_leaf { usize::MAX } else { self.depth }
    }

    fn words(&self) -> [usize; RUN_WORDS] {
        let Run { rows, from, to } = self.run;
        let [from, to] = [from, to].map(|slot| slot.map_or(NONE, |slot| slot as usize));
        [rows.start, rows.len(), self.first_chunk, from, to]
    }
}

impl RunTable {
    /// The runs must have been checked.
    pub(super) fn new(runs: &[Run], device: &Device) -> Result<Self> {
        let mut placed: Vec<Placed> = Vec::new();
        let mut writers: HashMap<u32, usize> = HashMap::new();
        let mut words = Vec::new();
        let mut chunk_count = 0;
        // For each input, the places of the gradients that others have for it.
        let mut readers: BTreeMap<Place, Vec<Place>> = BTreeMap::new();
        for run in runs {
            let mut own =
                Placed { run, first_chunk: chunk_count, depth: 0, is_leaf: true, tail: Place::tail_of(run.from) };
            if let Some(&parent) = run.from.and_then(|slot| writers.get(&slot)) {
                placed[parent].is_leaf = false;
                own.depth = placed[parent].depth + 1;
                own.tail = placed[parent].tail;
            }
            for row in run.rows.clone().step_by(CHUNK_TOKENS) {
                let count = CHUNK_TOKENS.min(run.rows.end - row);
                let before = own.tail;
                words.extend([row, count].into_iter().chain(before.map(Place::word)));
                for (age, place) in before.into_iter().enumerate() {
                    readers.entry(place).or_default().push(Place::Row(chunk_count * TAIL + age));
                    own.tail[age] =
                        before.get(age + count).copied().unwrap_or_else(|| Place::Row(row + count + age - TAIL));
                }
                chunk_count += 1;
            }
            if let Some(slot) = run.to {
                writers.insert(slot, placed.len());
                for (place, kept) in own.tail.into_iter().zip(Place::tail_of(run.to)) {
                    readers.entry(place).or_default().push(kept);
                }
            }
            placed.push(own);
        }
        // The gradient of a slot that a run writes is only read.
        readers.retain(|place, _| match place {
            Place::Nowhere => false,
            Place::Row(_) => true,
            Place::Tail { slot, .. } => !writers.contains_key(slot),
        });

        // The longest first, so that a launch does not end with them.
        placed.sort_by_key(|own| (own.wave(), own.run.from.is_none(), Reverse(own.run.rows.len())));
        let first_run = words.len();
        words.extend(placed.iter().flat_map(Placed::words));
        let first_junction = words.len();
        words.extend(junction_words(&readers));
        let words = upload(words, device)?;

        let mut waves = Vec::new();
        let mut first = first_run;
        for wave in placed.chunk_by(|a, b| a.wave() == b.wave()) {
            let starts = wave.iter().filter_map(|own| own.run.from).collect();
            waves.push(Wave { words: words.narrow(0, first, wave.len() * RUN_WORDS)?, runs: wave.len(), starts });
            first += wave.len() * RUN_WORDS;
        }
        Ok(Self {
            chunks: words.narrow(0, 0, first_run)?,
            chunk_count,
            waves,
            junctions: words.narrow(0, first_junction, words.dim(0)? - first_junction)?,
            junction_count: readers.len(),
        })
    }
}

fn junction_words(readers: &BTreeMap<Place, Vec<Place>>) -> Vec<usize> {
    let mut words = Vec::new();
    let mut first = readers.len() * JUNCTION_WORDS;
    for (place, list) in readers {
        words.extend([place.word(), first, first + list.len()]);
        first += list.len();
    }
    words.extend(readers.values().flatten().map(|place| place.word()));
    words
}
