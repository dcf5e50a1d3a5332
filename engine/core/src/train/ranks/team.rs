//! The leader's side: it deals groups out in turn, and adds up what comes back.

use std::sync::Arc;
use std::time::Instant;

use rollout_policy::Policy;
use serde::de::DeserializeOwned;

use super::Link;
use super::messages::{Briefing, Order, PluginVersion, Reply, receive, send};
use crate::config::{Device, Placement, Settings};
use crate::scoring::{LoadedPlugin, Plugins};
use crate::train::collect::Plan;
use crate::train::episode::{Group, Problem};
use crate::train::gradient::{Judged, Passes};
use crate::train::handle::Stopper;
use crate::train::model::Model;
use crate::{Config, Error, Result};

/// The other ranks. By default there are none.
#[derive(Clone, Default)]
pub struct Team {
    link: Option<Arc<dyn Link>>,
    /// What the followers score with.
    plugins: Vec<PluginVersion>,
}

impl Team {
    pub fn new(link: Arc<dyn Link>) -> Self {
        Self { link: Some(link), plugins: Vec::new() }
    }

    /// Lets the followers end. It is for a leader that has not failed.
    pub fn dismiss(&self) -> Result<()> {
        self.followers().try_for_each(|(link, rank)| send(link, rank, &Order::End))
    }

    pub fn place(&self, mut config: Config) -> Config {
        config.settings.placement = self.link.as_deref().map(Placement::of).unwrap_or_default();
        config
    }

    fn followers(&self) -> impl Iterator<Item = (&dyn Link, usize)> {
        self.link.iter().flat_map(|link| (1..link.ranks()).map(move |rank| (&**link, rank)))
    }

    fn ranks(&self) -> usize {
        self.link.as_ref().map_or(1, |link| link.ranks())
    }

    fn owner(&self, place: usize) -> usize {
        place % self.ranks()
    }

    fn replies<T: DeserializeOwned>(&self, gives_up: impl Fn() -> bool) -> Result<Vec<T>> {
        self.followers().map(|(link, rank)| receive::<Reply<T>>(link, rank, &gives_up)?.into_result(rank)).collect()
    }

    /// Sends an order, and then the components that the followers lack.
    fn send_plugins(&mut self, plugins: Option<&Plugins>, order: Order, versions: Vec<PluginVersion>) -> Result<()> {
        let is_new = |plugin: &&LoadedPlugin| self.plugins.iter().all(|known| known.sha256 != plugin.sha256());
        for (link, rank) in self.followers() {
            send(link, rank, &order)?;
            plugins.into_iter().flat_map(Plugins::iter).filter(is_new).for_each(|new| link.send(rank, new.bytes()));
        }
        self.plugins = versions;
        Ok(())
    }

    /// Sets the followers loading, while the leader does. [`Self::muster`] comes next.
    pub(in crate::train) fn brief(
        &mut self,
        settings: &Settings,
        model: &Model,
        plugins: Option<&Plugins>,
    ) -> Result<()> {
        if self.link.is_none() {
            return Ok(());
        }
        // The adapter's shape is in the settings by now, and its values will be sent.
        let use_peft = settings.use_peft || settings.adapter.is_some();
        // A rank that fell back to its CPU would hold up all the others.
        let needs_gpu = matches!(settings.device, Device::Auto) && model.options.gpu.is_some();
        let device = if needs_gpu { Device::Cuda(0) } else { settings.device };
        let task_format = settings.task_format;
        let settings = Settings { adapter: None, use_peft, device, ..model.resolve(settings.clone()) }.to_toml()?;
        let (versions, is_frozen, planned_for) =
            (plugins.map(versions_of).transpose()?, model.is_frozen(), model.planned_for);
        let order = Order::Load(Briefing { settings, plugins: versions.clone(), task_format, is_frozen, planned_for });
        self.send_plugins(plugins, order, versions.unwrap_or_default())
    }

    /// Waits until all have loaded the leader's model.
    pub(in crate::train) fn muster(&self, settings: &Settings, model: &Model, policy: &Policy) -> Result<()> {
        for (rank, theirs) in (1..).zip(self.replies::<String>(|| false)?) {
            if theirs != model.fingerprint()? {
                let model = &settings.model;
                return Err(Error::Input(format!(
                    "rank {rank} has other files for {model}. Copy rank 0's to its machine"
                )));
            }
        }
        if settings.adapter.is_some() { self.hand_over(policy, true) } else { Ok(()) }
    }

    /// Gives all the leader's trained parameters, as their KL term's reference too if `is_reference`.
    pub(in crate::train) fn hand_over(&self, policy: &Policy, is_reference: bool) -> Result<()> {
        self.followers().try_for_each(|(link, rank)| send(link, rank, &Order::TakeWeights { is_reference }))?;
        self.share_update(policy)
    }

    /// Returns once all score with these versions.
    pub(in crate::train) fn adopt(&mut self, plugins: &Plugins) -> Result<()> {
        let Some(versions) = self.link.is_some().then(|| versions_of(plugins)).transpose()? else { return Ok(()) };
        if versions == self.plugins {
            return Ok(());
        }
        self.send_plugins(Some(plugins), Order::Adopt(versions.clone()), versions)?;
        self.replies::<()>(|| false).map(drop)
    }

    /// Sets the followers sampling, and gives the leader's own share. A problem's place in its step decides who has it.
    pub(in crate::train) fn deal_problems(
        &self,
        (problems, places): (&[Problem], &[usize]),
        plan: &Plan,
        begins_step: bool,
    ) -> Result<Vec<(usize, Problem)>> {
        let share = |rank: usize| {
            problems.iter().cloned().enumerate().filter(|(index, _)| self.owner(places[*index]) == rank).collect()
        };
        for (link, rank) in self.followers() {
            send(link, rank, &Order::Collect { problems: share(rank), plan: *plan, begins_step })?;
        }
        Ok(share(0))
    }

    /// All ranks' groups, in the order of their problems.
    pub(in crate::train) fn gather(&self, own: Vec<Group>, places: &[usize], stopper: &Stopper) -> Result<Vec<Group>> {
        let theirs = self.replies::<Vec<Group>>(|| stopper.is_stopped())?;
        let mut shares: Vec<_> = [own].into_iter().chain(theirs).map(Vec::into_iter).collect();
        let groups: Option<_> = places.iter().map(|&place| shares[self.owner(place)].next()).collect();
        groups.ok_or_else(|| Error::Engine("a rank has left out some of its groups".into()))
    }

    /// Sets the followers learning from the groups that they sampled, and gives the leader's own.
    pub(in crate::train) fn deal_lessons<'a>(&self, step: u64, groups: Vec<Judged<'a>>) -> Result<Vec<Judged<'a>>> {
        let share = |rank: usize| groups.iter().copied().skip(rank).step_by(self.ranks());
        for (link, rank) in self.followers() {
            let groups = share(rank).map(|(episodes, advantages)| (episodes.into(), advantages.into())).collect();
            send(link, rank, &Order::Learn { step, groups })?;
        }
        Ok(share(0).collect())
    }

    /// Adds the followers' gradients, token counts and figures to the leader's.
    pub(in crate::train) fn sum(&self, policy: &mut Policy, passes: &mut Passes) -> Result<()> {
        let Some(link) = &self.link else { return Ok(()) };
        let started = Instant::now();
        for Passes { tallies, log_prob_gaps, .. } in self.replies(|| false)? {
            passes.tallies.extend(tallies);
            passes.log_prob_gaps.extend(log_prob_gaps);
        }
        policy.modify_gradient(|values| link.sum(values))?;
        passes.summing = Some(started.elapsed());
        Ok(())
    }

    /// Only the leader updates, so no rank's weights can drift, whatever its hardware.
    pub(in crate::train) fn share_update(&self, policy: &Policy) -> Result<()> {
        Ok(self.link.as_ref().map_or(Ok(()), |link| policy.read_parameters(|values| link.broadcast(values)))?)
    }
}

impl Placement {
    pub(super) fn of(link: &dyn Link) -> Self {
        Self { rank: link.rank(), ranks: link.ranks(), local_rank: link.local_rank(), local_ranks: link.local_ranks() }
    }
}

fn versions_of(plugins: &Plugins) -> Result<Vec<PluginVersion>> {
    let version = |plugin: &LoadedPlugin| {
        let settings = toml::to_string(plugin.settings()).map_err(|error| Error::Input(error.to_string()))?;
        Ok(PluginVersion { name: plugin.name().to_owned(), sha256: plugin.sha256().to_owned(), settings })
    };
    plugins.iter().map(version).collect()
}
