//! One worker, and a request to it under a time limit.
//!
//! A worker's parent is a guard, which ends the worker and its children when this end of the socket closes. That
//! happens however the engine ends, and takes no process id.

use std::{
    env, fs,
    io::{self, BufRead, BufReader, ErrorKind, IoSlice, Read, Write},
    mem::{self, MaybeUninit},
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Child, Command},
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg},
    process::{Pid, Signal, kill_process_group},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Pool, imports::Import};
use crate::{
    Failure, FailureKind, Limits,
    bindings::invalid,
    host::{Host, log::Stream},
    limits::{
        MAX_TRANSFER_BYTES, MIB,
        watchdog::{Sleep, TimeBudget},
    },
    python::carried,
};

/// A longer gap between two looks at the clock means that the engine was not allowed to run.
const TICK: Duration = Duration::from_millis(20);
/// For what runs none of the plugin's code: starting the interpreter, forking, and reading a request.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Message {
    /// With its process id.
    Started(u32),
    /// To its standard output and error.
    Printed(String, String),
    Log(String, String),
    Import(Import),
    Result(Value),
    Invalid(String),
    /// From the guard.
    Ended(String),
}

pub(super) struct Worker {
    socket: BufReader<UnixStream>,
    /// The start of a line.
    received: Vec<u8>,
    /// None for a fork, whose guard is another worker's child.
    guard: Option<Child>,
    /// Known once it has started.
    id: Option<u32>,
    stopped: Option<Failure>,
    pub is_initialised: bool,
}

impl Worker {
    pub fn spawn(python: &Path) -> io::Result<Self> {
        let program = carried::worker().map_err(|error| io::Error::other(error.to_string()))?;
        let (ours, theirs) = UnixStream::pair()?;
        let theirs = OwnedFd::from(theirs);
        let mut command = Command::new(python);
        command.args(["-u", "-c", "exec(eval(input()))", "rollout-engine-worker"]);
        command.stdout(theirs.try_clone()?).stderr(theirs.try_clone()?).stdin(theirs).process_group(0);
        // Workers share the cores, and must agree on the order of a set.
        for (name, value) in [("OMP_NUM_THREADS", "1"), ("PYTHONHASHSEED", "0"), ("PYTHONUTF8", "1")] {
            command.env(name, env::var_os(name).unwrap_or(value.into()));
        }
        let guard = command.spawn()?;
        drop(command);
        let worker = Self::new(ours, Some(guard))?;
        // If it has ended already, the first request says why.
        let _ = worker.socket.get_ref().write_all(program.as_bytes());
        Ok(worker)
    }

    fn new(socket: UnixStream, guard: Option<Child>) -> io::Result<Self> {
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let socket = BufReader::new(socket);
        Ok(Self { socket, received: Vec::new(), guard, id: None, stopped: None, is_initialised: false })
    }

    /// A copy with the file loaded, which takes milliseconds.
    pub fn fork(&mut self, pool: &Pool, host: &mut Host) -> Result<Self, Failure> {
        let send_socket = || {
            let (ours, theirs) = UnixStream::pair()?;
            let descriptors = [theirs.as_fd()];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            sendmsg(self.socket.get_ref(), &[IoSlice::new(b" ")], &mut control, SendFlags::empty())?;
            Self::new(ours, None)
        };
        let unavailable =
            |cause: String| Failure::new(FailureKind::Unavailable, format!("cannot fork a worker: {cause}"));
        let copy = send_socket().map_err(|error| unavailable(error.to_string()))?;
        self.request::<Result<(), String>>(pool, host, PATIENCE, 1, "fork", [(); 0])?.map_err(unavailable)?;
        Ok(copy)
    }

    /// Whether it is still there, since its last request.
    pub fn is_waiting(&self) -> bool {
        let mut socket = [PollFd::new(self.socket.get_ref(), PollFlags::empty())];
        poll(&mut socket, Some(&Timespec::default())) == Ok(0)
    }

    pub fn stopped(&self) -> Option<&Failure> {
        self.stopped.as_ref()
    }

    /// The request has `timeout`, and the limits on the engine's own work for it, once for each of `rollouts`.
    pub fn request<T: DeserializeOwned>(
        &mut self,
        pool: &Pool,
        host: &mut Host,
        timeout: Duration,
        rollouts: usize,
        name: &str,
        arguments: impl Serialize,
    ) -> Result<T, Failure> {
        if let Some(failure) = &self.stopped {
            return Err(failure.clone());
        }
        let rollouts = rollouts.try_into().unwrap_or(u32::MAX);
        let budget = TimeBudget { limits: Limits { timeout, ..pool.file.limits }, rollouts };
        host.python.allow_work_for(rollouts);
        let caller = host.caller.clone();
        let excused = host.python.excused.clone();
        let exchange = self.exchange(host, budget, (name, arguments));
        let result = pool.runtime.watchdog.run(budget, &caller, &Sleep::default(), &excused, exchange).flatten();
        if let Err(failure) = &result {
            self.stopped = Some(failure.clone());
            self.hang_up();
        }
        serde_json::from_value(result??).map_err(|error| invalid(format!("returned what does not fit: {error}")))
    }

    async fn exchange(
        &mut self,
        host: &mut Host,
        budget: TimeBudget,
        request: impl Serialize,
    ) -> Result<Result<Value, Failure>, Failure> {
        let mut clock = Clock::start(None);
        while self.id.is_none() {
            let late = || Failure::new(FailureKind::Unavailable, "its worker process did not start");
            self.id = match self.receive(host, &mut clock, PATIENCE)?.ok_or_else(late)? {
                Message::Started(id) => Some(id),
                _ => None,
            };
        }
        self.send(&request);
        let mut clock = Clock::start(self.id);
        loop {
            match self.receive(host, &mut clock, budget.timeout())?.ok_or_else(|| budget.timed_out())? {
                Message::Result(value) => return Ok(Ok(value)),
                Message::Invalid(message) => return Ok(Err(invalid(message))),
                Message::Import(import) => self.send(&import.answer(host).await?),
                _ => {}
            }
        }
    }

    /// If the worker has gone, what it last sent says why.
    fn send(&self, message: &impl Serialize) {
        let mut line = serde_json::to_vec(message).expect("the contract's records can always be written");
        line.push(b'\n');
        if self.socket.get_ref().write_all(&line).is_err() {
            let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        }
    }

    /// The next message that is not for the log. `None` once `limit` has passed.
    fn receive(&mut self, host: &mut Host, clock: &mut Clock, limit: Duration) -> Result<Option<Message>, Failure> {
        let ended = |how: &str| Failure::new(FailureKind::Trap, format!("its worker process {how}"));
        while !clock.is_past(limit) {
            let room = MAX_TRANSFER_BYTES.saturating_sub(self.received.len() as u64);
            if room == 0 {
                return Err(invalid(format!(
                    "handed the host more than its limit of {} MiB",
                    MAX_TRANSFER_BYTES / MIB
                )));
            }
            let started = Instant::now();
            let read = self.socket.by_ref().take(room).read_until(b'\n', &mut self.received);
            clock.waited += started.elapsed().min(2 * TICK);
            match read {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => continue,
                Ok(0) | Err(_) => return Err(ended("ended")),
                Ok(_) if !self.received.ends_with(b"\n") => continue,
                Ok(_) => {}
            }
            let line = mem::take(&mut self.received);
            match serde_json::from_slice(&line) {
                Ok(Message::Printed(output, errors)) => {
                    host.log.print(Stream::Stdout, output.as_bytes());
                    host.log.print(Stream::Stderr, errors.as_bytes());
                }
                Ok(Message::Log(level, text)) => host.log.write(&level, text),
                Ok(Message::Ended(how)) => return Err(ended(&how)),
                Ok(message) => return Ok(Some(message)),
                Err(_) if line == b"\n" => {}
                // The interpreter's own words, from before the worker's code ran.
                Err(_) => host.log.print(Stream::Stderr, &line),
            }
        }
        Ok(None)
    }

    fn hang_up(&mut self) {
        let _ = self.socket.get_ref().shutdown(Shutdown::Both);
        // The interpreter may not have come as far as being a guard. Until it is waited for, its id is not reused.
        if let Some(mut guard) = self.guard.take() {
            let _ = kill_process_group(Pid::from_child(&guard), Signal::KILL);
            let _ = guard.wait();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.hang_up();
    }
}

/// The time that a worker has had. On Linux, that leaves out its wait for a core, so a busy machine fails no call.
struct Clock {
    waited: Duration,
    worker: Option<u32>,
    queued_before: Duration,
}

impl Clock {
    fn start(worker: Option<u32>) -> Self {
        Self { waited: Duration::ZERO, worker, queued_before: time_queued(worker) }
    }

    fn is_past(&self, limit: Duration) -> bool {
        self.waited > limit && self.waited > limit + time_queued(self.worker).saturating_sub(self.queued_before)
    }
}

fn time_queued(process: Option<u32>) -> Duration {
    let statistics = process.and_then(|id| fs::read_to_string(format!("/proc/{id}/schedstat")).ok());
    let nanoseconds = statistics.and_then(|text| text.split(' ').nth(1)?.parse().ok());
    Duration::from_nanos(nanoseconds.unwrap_or(0))
}
