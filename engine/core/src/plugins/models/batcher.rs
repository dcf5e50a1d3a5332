//! The one thread that runs the encoders, for all guests.
//!
//! A caller tokenises on its own thread, so that bad input never joins a batch. It then hands in one chunk of its
//! work at a time. So a large request does not hold up small ones, and one that has timed out leaves nothing behind.

use std::collections::{HashMap, HashSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{io, slice, thread};

use rollout_sandbox::{Caller, Failure, Stopwatch};

use super::cache::Cache;
use super::failure::{refused, unavailable};
use super::input::Input;

/// A chunk, and a batch of chunks, is full once it has this many.
const BATCH_TOKENS: usize = 4096;

pub(super) trait Encoder: Send + Sync + 'static {
    type Encoded: Send;

    /// The input as the model takes it, and its length in tokens.
    fn encode(&self, input: &Input) -> Result<(Self::Encoded, usize), String>;
    fn compute(&self, inputs: &[&Self::Encoded]) -> Result<Vec<Vec<f32>>, String>;
}

type Answers = HashMap<Input, Vec<f32>>;

struct InputChunk<E: Encoder> {
    encoder: Arc<E>,
    inputs: Vec<(Input, E::Encoded)>,
    tokens: usize,
    /// Takes the answers, and the chunk's share of its batch's time.
    reply: Sender<Result<(Answers, Duration), String>>,
}

/// Its thread starts with the first chunk, and ends when this is dropped.
pub(super) struct Batcher<E: Encoder> {
    cache: Arc<Mutex<Cache>>,
    queue: OnceLock<io::Result<Sender<InputChunk<E>>>>,
}

impl<E: Encoder> Default for Batcher<E> {
    fn default() -> Self {
        Self { cache: Arc::default(), queue: OnceLock::new() }
    }
}

impl<E: Encoder> Batcher<E> {
    pub fn answer(&self, encoder: &Arc<E>, inputs: &[Input], caller: &Caller) -> Result<Vec<Vec<f32>>, Failure> {
        let mut answers = Answers::new();
        let mut missing = Vec::new();
        let mut seen = HashSet::new();
        for (index, input) in inputs.iter().enumerate().filter(|(_, input)| seen.insert(*input)) {
            let cached = lock(&self.cache).get(input);
            if let Some(answer) = cached {
                answers.insert(input.clone(), answer);
            } else {
                check_time_left(caller)?;
                missing.push((input, encoder.encode(input).map_err(|why| refused(format!("input {index}: {why}")))?));
            }
        }
        // Inputs of like length need little padding.
        missing.sort_by_key(|(_, (_, tokens))| *tokens);
        while !missing.is_empty() {
            check_time_left(caller)?;
            let (reply, replies) = channel();
            let mut chunk = InputChunk { encoder: Arc::clone(encoder), inputs: Vec::new(), tokens: 0, reply };
            while let Some((input, (encoded, tokens))) = missing.pop_if(|_| chunk.tokens < BATCH_TOKENS) {
                chunk.inputs.push((input.clone(), encoded));
                chunk.tokens += tokens;
            }
            // If the thread is gone, the chunk is dropped here and `recv` says so.
            drop(self.queue()?.send(chunk));
            let reply = caller.off_the_clock(|| replies.recv()).unwrap_or_else(|_| Err("its thread ended".into()));
            let (computed, time) = reply.map_err(|why| unavailable(format!("the host's model failed: {why}")))?;
            caller.charge(time);
            answers.extend(computed);
        }
        Ok(inputs.iter().map(|input| answers[input].clone()).collect())
    }

    fn queue(&self) -> Result<&Sender<InputChunk<E>>, Failure> {
        let start = || {
            let (queue, chunks) = channel();
            let cache = Arc::clone(&self.cache);
            thread::Builder::new().name("encoders".to_owned()).spawn(move || serve(&chunks, &cache)).map(|_| queue)
        };
        let started = self.queue.get_or_init(start).as_ref();
        started.map_err(|error| unavailable(format!("cannot start the thread of the host's models: {error}")))
    }
}

fn check_time_left(caller: &Caller) -> Result<(), Failure> {
    if caller.time_left().is_zero() { Err(unavailable("the plugin's `models_timeout` has run out")) } else { Ok(()) }
}

/// The oldest chunk goes first, with those for the same encoder that came while the last batch was computed.
fn serve<E: Encoder>(chunks: &Receiver<InputChunk<E>>, cache: &Mutex<Cache>) {
    let mut waiting = VecDeque::new();
    while let Some(first) = waiting.pop_front().or_else(|| chunks.recv().ok()) {
        let mut tokens = first.tokens;
        let mut batch = vec![first];
        for chunk in std::mem::take(&mut waiting).into_iter().chain(chunks.try_iter()) {
            if tokens < BATCH_TOKENS && Arc::ptr_eq(&chunk.encoder, &batch[0].encoder) {
                tokens += chunk.tokens;
                batch.push(chunk);
            } else {
                waiting.push_back(chunk);
            }
        }
        run(&batch, cache);
    }
}

fn run<E: Encoder>(batch: &[InputChunk<E>], cache: &Mutex<Cache>) {
    let started = Stopwatch::start();
    match compute(batch, cache) {
        Ok(answers) => {
            let time = started.elapsed();
            let tokens: usize = batch.iter().map(|chunk| chunk.tokens).sum();
            for chunk in batch {
                let own = chunk.inputs.iter().map(|(input, _)| (input.clone(), answers[input].clone())).collect();
                drop(chunk.reply.send(Ok((own, time.mul_f64(chunk.tokens as f64 / tokens.max(1) as f64)))));
            }
        }
        Err(why) if batch.len() == 1 => drop(batch[0].reply.send(Err(why))),
        // One guest's input must not fail the others.
        Err(_) => batch.iter().for_each(|chunk| run(slice::from_ref(chunk), cache)),
    }
}

fn compute<E: Encoder>(batch: &[InputChunk<E>], cache: &Mutex<Cache>) -> Result<Answers, String> {
    let mut answers = Answers::new();
    let mut missing = Vec::new();
    let mut seen = HashSet::new();
    for (input, encoded) in batch.iter().flat_map(|chunk| &chunk.inputs).filter(|(input, _)| seen.insert(input)) {
        match lock(cache).get(input) {
            Some(answer) => drop(answers.insert(input.clone(), answer)),
            None => missing.push((input, encoded)),
        }
    }
    if missing.is_empty() {
        return Ok(answers);
    }
    let (inputs, encoded): (Vec<&Input>, Vec<&E::Encoded>) = missing.into_iter().unzip();
    let computed = catch_unwind(AssertUnwindSafe(|| batch[0].encoder.compute(&encoded))).or(Err("it crashed"))??;
    for (input, answer) in inputs.into_iter().zip(computed) {
        lock(cache).insert(input.clone(), answer.clone());
        answers.insert(input.clone(), answer);
    }
    Ok(answers)
}

fn lock(cache: &Mutex<Cache>) -> MutexGuard<'_, Cache> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use rollout_sandbox::FailureKind;

    use super::*;

    /// A text is a number: its length in tokens, and its answer. It crashes on 13.
    #[derive(Default)]
    struct Fake {
        batches: Mutex<Vec<Vec<usize>>>,
        delay: Duration,
    }

    impl Encoder for Fake {
        type Encoded = usize;

        fn encode(&self, input: &Input) -> Result<(usize, usize), String> {
            let Input::Text(text) = input else { unreachable!() };
            text.parse().map(|number| (number, number)).or(Err("no number".into()))
        }

        fn compute(&self, inputs: &[&usize]) -> Result<Vec<Vec<f32>>, String> {
            assert!(!inputs.contains(&&13));
            let working = Stopwatch::start();
            while working.elapsed() < self.delay {}
            self.batches.lock().unwrap().push(inputs.iter().map(|&&number| number).collect());
            Ok(inputs.iter().map(|&&number| vec![number as f32]).collect())
        }
    }

    fn ask(batcher: &Batcher<Fake>, fake: &Arc<Fake>, texts: &str, budget: Duration) -> Result<Vec<f32>, Failure> {
        let inputs: Vec<_> = texts.split(' ').map(|text| Input::Text(text.into())).collect();
        batcher.answer(fake, &inputs, &Caller::new(budget)).map(|answers| answers.concat())
    }

    /// Serves chunks that are all waiting already, and gives how many answers each got.
    fn serve_all(chunks: &[(&Arc<Fake>, &[usize])]) -> Vec<Option<usize>> {
        let (queue, waiting) = channel();
        let hand_in = |&(fake, numbers): &(&Arc<Fake>, &[usize])| {
            let (reply, replies) = channel();
            let inputs = numbers.iter().map(|&number| (Input::Text(number.to_string()), number)).collect();
            queue.send(InputChunk { encoder: Arc::clone(fake), inputs, tokens: numbers.iter().sum(), reply }).unwrap();
            replies
        };
        let replies: Vec<_> = chunks.iter().map(hand_in).collect();
        drop(queue);
        serve(&waiting, &Mutex::default());
        replies.iter().map(|reply| reply.recv().unwrap().ok().map(|(answers, _)| answers.len())).collect()
    }

    #[test]
    fn answers_keep_their_order_and_nothing_is_computed_twice() {
        let batcher = Batcher::default();
        let fake = Arc::default();
        assert_eq!(ask(&batcher, &fake, "2 9 2 5", Duration::MAX).unwrap(), [2.0, 9.0, 2.0, 5.0]);
        assert_eq!(ask(&batcher, &fake, "5 7 9", Duration::MAX).unwrap(), [5.0, 7.0, 9.0]);
        let failure = ask(&batcher, &fake, "1 x", Duration::MAX).unwrap_err();
        assert_eq!((failure.kind, failure.message.as_str()), (FailureKind::Plugin, "input 1: no number"));
        assert_eq!(*fake.batches.lock().unwrap(), [vec![9, 5, 2], vec![7]]);
    }

    #[test]
    fn waiting_guests_share_a_batch_of_bounded_size() {
        let one = Arc::default();
        let other = Arc::default();
        let answered = serve_all(&[(&one, &[1, 2]), (&other, &[8]), (&one, &[2, 5000]), (&one, &[1, 3])]);
        assert_eq!(answered, [Some(2), Some(1), Some(2), Some(2)]);
        assert_eq!(*one.batches.lock().unwrap(), [vec![1, 2, 5000], vec![3]]);
        assert_eq!(*other.batches.lock().unwrap(), [[8]]);
    }

    #[test]
    fn a_crash_fails_only_the_guest_that_caused_it() {
        let fake = Arc::default();
        assert_eq!(serve_all(&[(&fake, &[1]), (&fake, &[13, 4]), (&fake, &[2])]), [Some(1), None, Some(1)]);
    }

    #[test]
    fn work_ends_when_the_callers_time_does() {
        let delay = Duration::from_millis(50);
        let batcher = Batcher::default();
        let fake = Arc::new(Fake { delay, ..Fake::default() });
        assert_eq!(ask(&batcher, &fake, "5000 5001 5002", delay).unwrap_err().kind, FailureKind::Unavailable);
        assert_eq!(*fake.batches.lock().unwrap(), [[5002]]);
    }
}
