//! What an owner's writes told its controller to do. A label or a status tells it nothing.

use crate::{
    query::event::Event,
    record::{Action, Change},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Directive {
    Created,
    /// It changed `spec.replicas` by this much, if the values are known, and left the template alone.
    Scaled(Option<i64>),
    Changed,
    /// It raised the generation with a change of metadata, as an annotation does for a Deployment.
    Annotated,
    Deleted,
    /// The write shows that the owner was changed, by it or before it, in a way that was not recorded.
    Missed,
}

/// By how much a number rose.
pub fn rise(change: &Change) -> Option<i64> {
    change.to.as_ref()?.as_i64()?.checked_sub(change.from.as_ref()?.as_i64()?)
}

/// Reads one owner's writes in order.
#[derive(Default)]
pub struct Directives {
    pub generation: Option<i64>,
    is_deleted: bool,
}

impl Directives {
    /// Whether the owner's next write raised its generation. A log has only the number after each write.
    fn raises_generation(&self, event: &Event) -> bool {
        let Some(effect) = event.effect() else { return false };
        let is_next = self.generation.zip(effect.generation).is_none_or(|(seen, own)| seen.checked_add(1) == Some(own));
        effect.new_generation || (event.lacks_old_version() && !event.is_status() && is_next)
    }

    /// The generation that the owner had before its next write.
    pub fn generation_before(&self, event: &Event) -> Option<i64> {
        event.effect()?.generation?.checked_sub(self.raises_generation(event).into())
    }

    /// What the owner's next write adds: first what it shows to have been missed, and then its own.
    pub fn read(&mut self, event: &Event) -> impl Iterator<Item = Directive> + use<> {
        let has_skipped =
            self.generation.zip(self.generation_before(event)).is_some_and(|(seen, before)| seen != before);
        let missed = has_skipped || (event.follows_deletion() && !self.is_deleted);
        let own = self.of(event);
        self.generation = event.effect().and_then(|effect| effect.generation);
        self.is_deleted |= event.action.is_deletion() || event.follows_deletion();
        missed.then_some(Directive::Missed).into_iter().chain(own)
    }

    fn of(&self, event: &Event) -> Option<Directive> {
        let effect = event.effect()?;
        let has_generations = effect.generation.is_some();
        match event.action {
            Action::Created => Some(Directive::Created),
            _ if event.chose_deletion() => Some(Directive::Deleted),
            _ if event.action.is_deletion() || event.is_status() || event.is_bookkeeping() => None,
            _ if has_generations && !self.raises_generation(event) => None,
            _ if event.lacks_old_version() && event.subresource() == "scale" => Some(Directive::Scaled(None)),
            _ if effect.changes.is_none() && !has_generations => Some(Directive::Missed),
            _ if event.touches_only(&["metadata", "status"]) => has_generations.then_some(Directive::Annotated),
            _ => match event.scaling() {
                Some(change) if !event.touches("spec.template") => Some(Directive::Scaled(rise(change))),
                _ => Some(Directive::Changed),
            },
        }
    }
}
