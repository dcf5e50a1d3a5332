//! Loads the embedding and entailment models, each once.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rollout_policy::{Embedder, Encoded, EncoderDevice, Entailer, ModelFiles};
use rollout_sandbox::{Caller, Failure};

use super::batcher::{Batcher, Encoder, Input};
use super::unavailable;
use crate::config::{HostModelSettings, Settings};
use crate::events::Notes;
use crate::hardware::open_gpu;
use crate::{Error, Result};

/// Until then a failed load stands, so that waiting guests do not each try it again.
const RETRY_AFTER: Duration = Duration::from_secs(30);
const NOTE_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Encoders {
    settings: Settings,
    notes: Notes,
    device: Mutex<Option<EncoderDevice>>,
    embedding: Mutex<State>,
    entailment: Mutex<State>,
    batcher: Batcher<Model>,
}

#[derive(Clone, Copy)]
enum Role {
    Embedding,
    Entailment,
}

#[derive(Default)]
enum State {
    #[default]
    Unused,
    Loaded(Arc<Model>),
    Failed(rollout_policy::Error, Instant),
}

enum Model {
    Embedder(Box<Embedder>),
    Entailer(Box<Entailer>),
}

impl Role {
    fn key(self) -> &'static str {
        match self {
            Self::Embedding => "embedding",
            Self::Entailment => "entailment",
        }
    }

    fn model(self, settings: &HostModelSettings) -> &str {
        match self {
            Self::Embedding => &settings.embedding,
            Self::Entailment => &settings.entailment,
        }
    }

    fn error(self, cause: &rollout_policy::Error) -> Error {
        let message = format!("cannot load `models.{}`: {cause}", self.key());
        if cause.is_input() { Error::Input(message) } else { Error::Engine(message) }
    }
}

impl Encoders {
    pub fn new(settings: &Settings, notes: Notes) -> Self {
        let (device, embedding, entailment, batcher) = Default::default();
        Self { settings: settings.clone(), notes, device, embedding, entailment, batcher }
    }

    /// Loads those that are not the defaults. A default waits for its first use: it cannot be misspelt, and a plugin
    /// that only asks the judge should download nothing.
    pub fn load_chosen(&self) -> Result<()> {
        let is_chosen = |role: &Role| role.model(&self.settings.models) != role.model(&HostModelSettings::default());
        [Role::Embedding, Role::Entailment].into_iter().filter(is_chosen).try_for_each(|role| self.get(role).map(drop))
    }

    /// `inputs` are all of one kind.
    pub fn answer(&self, inputs: &[Input], caller: &Caller) -> Result<Vec<Vec<f32>>, Failure> {
        let role = match inputs.first() {
            None => return Ok(Vec::new()),
            Some(Input::Text(_)) => Role::Embedding,
            Some(Input::Claim(_)) => Role::Entailment,
        };
        let model = caller.off_the_clock(|| self.get(role)).map_err(|error| unavailable(error.to_string()))?;
        self.batcher.answer(&model, inputs, caller)
    }

    fn get(&self, role: Role) -> Result<Arc<Model>> {
        let mut state = lock(match role {
            Role::Embedding => &self.embedding,
            Role::Entailment => &self.entailment,
        });
        loop {
            match &*state {
                State::Loaded(model) => return Ok(Arc::clone(model)),
                State::Failed(cause, at) if at.elapsed() < RETRY_AFTER => return Err(role.error(cause)),
                _ => {}
            }
            *state = match self.load(role) {
                Ok(model) => State::Loaded(Arc::new(model)),
                Err(cause) => State::Failed(cause, Instant::now()),
            };
        }
    }

    fn load(&self, role: Role) -> rollout_policy::Result<Model> {
        let name = role.model(&self.settings.models);
        let what = format!("the {} model {name}", role.key());
        (self.notes)(&format!("loading {what}"));
        let device = self.device()?;
        let last_note = Mutex::new(None::<Instant>);
        let fetched = ModelFiles::locate(name)?.weights(&|bytes, total_bytes| {
            let mut last_note = lock(&last_note);
            if last_note.is_none_or(|at| at.elapsed() >= NOTE_EVERY) {
                *last_note = Some(Instant::now());
                (self.notes)(&format!("downloading {what}: {} of {} MiB", bytes >> 20, total_bytes.div_ceil(1 << 20)));
            }
        });
        match fetched {
            // That message is about training, and the encoder has its own.
            Ok(_) | Err(rollout_policy::Error::Unsupported { .. }) => {}
            Err(error) => return Err(error),
        }
        Ok(match role {
            Role::Embedding => Model::Embedder(Box::new(Embedder::load(name, &device)?)),
            Role::Entailment => Model::Entailer(Box::new(Entailer::load(name, &device)?)),
        })
    }

    fn device(&self) -> rollout_policy::Result<EncoderDevice> {
        let mut device = lock(&self.device);
        Ok(match &*device {
            Some(open) => open.clone(),
            None => device
                .insert(EncoderDevice::open(
                    open_gpu(&self.settings.hardware)?.as_ref(),
                    self.settings.hardware.threads,
                )?)
                .clone(),
        })
    }
}

impl Encoder for Model {
    type Encoded = Encoded;

    fn encode(&self, input: &Input) -> Result<(Encoded, usize), String> {
        let encoded = match (self, input) {
            (Self::Embedder(model), Input::Text(text)) => model.encode(text),
            (Self::Entailer(model), Input::Claim(claim)) => model.encode(&claim.premise, &claim.hypothesis),
            _ => unreachable!("the model was picked by its inputs"),
        };
        let encoded = encoded.map_err(|error| error.to_string())?;
        let tokens = encoded.tokens();
        Ok((encoded, tokens))
    }

    fn compute(&self, inputs: &[&Encoded]) -> Result<Vec<Vec<f32>>, String> {
        let answers = match self {
            Self::Embedder(model) => model.embed(inputs),
            Self::Entailer(model) => model.entail(inputs).map(|answers| answers.into_iter().map(Vec::from).collect()),
        };
        answers.map_err(|error| error.to_string())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
