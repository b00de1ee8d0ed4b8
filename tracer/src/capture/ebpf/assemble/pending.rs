//! What is known of a request or a transaction that has no record yet.

use whodid_ebpf::event::{RequestId, TxnOutcome};

use super::super::describe::Copied;
use crate::record::{Effect, ObjectRef, Op, Request, Verb};

#[derive(Default)]
pub struct Pending {
    pub request: Request,
    pub effects: Vec<Effect>,
    pub effects_weight: usize,
    /// How many identities deep the caller in `request` is.
    pub depth: u16,
    /// The greatest depth that any event claimed. If it is more, a caller event was lost.
    pub final_depth: u16,
    /// The loss counter at the first event.
    pub losses: u64,
    pub last_event: u64,
    pub open_txns: u32,
    /// A transaction may have been missed.
    pub incomplete: bool,
    /// The response started, perhaps for an earlier record of this request.
    pub answered: bool,
    /// No later event can change its status.
    pub is_status_final: bool,
    /// The 401 or 403 that its handler gave. A timeout may have been sent in its place.
    pub verdict: Option<u16>,
    /// What it stored may have gone somewhere that the probes do not see.
    pub forwarded: bool,
    /// It was answered where no probe saw who asked.
    pub is_unnamed: bool,
    /// The probes took it for a Lease's renewal.
    pub looks_like_renewal: bool,
    /// That renewal's transaction, which is described only if the request gets a record after all.
    pub put_off: Option<Box<(Txn, TxnEnd)>>,
}

pub struct Txn {
    pub request: RequestId,
    /// `None` for one that writes no object.
    pub effect: Option<Effect>,
    /// The versions of its object, if they have not been compared yet.
    pub copied: Option<Copied>,
    pub losses: u64,
    pub started: u64,
}

#[derive(Clone, Copy)]
pub struct TxnEnd {
    pub outcome: TxnOutcome,
    pub revision: u64,
    pub nanos: u64,
}

impl TxnEnd {
    pub fn unknown(nanos: u64) -> Self {
        Self { outcome: TxnOutcome::Unknown, revision: 0, nanos }
    }
}

impl Pending {
    /// Whether it has stayed a renewal, of which the probes send too little for a record.
    pub fn is_renewal(&self) -> bool {
        self.looks_like_renewal && self.depth == 0 && matches!(self.request.status, None | Some(200))
    }

    /// Whether it has been answered, and can store nothing more.
    pub fn is_over(&self) -> bool {
        let Some(status) = self.request.status else { return false };
        let is_failed_sweep = status >= 400 && self.request.verb == Verb::DeleteCollection;
        let may_go_on = status >= 500 || (is_failed_sweep && status != 401);
        !may_go_on && (self.open_txns == 0 || self.incomplete)
    }

    pub fn into_request(self) -> Option<Request> {
        let Self { mut request, mut effects, .. } = self;
        effects.shrink_to_fit();
        if request.status == Some(504) {
            request.status = self.verdict.or(request.status);
        }
        if request.status.is_none() {
            if self.answered && effects.is_empty() && request.possible_effects.is_empty() {
                return None;
            }
            request.mark_truncated("status");
            request.mark_truncated("client");
        }
        // A handler can still fail after the server has answered for it.
        request.refusal = request.refusal.take().filter(|_| request.status >= Some(400));
        if self.depth < self.final_depth && self.final_depth > 1 {
            request.mark_truncated(if self.depth < 2 { "user" } else { "impersonated" });
        }
        // A server that is shutting down sends these two before it looks at who asks.
        let had_no_probe = self.is_unnamed && !matches!(request.status, Some(429 | 503));
        let may_be_lost = self.incomplete && request.status != Some(401);
        if self.depth == 0 && (had_no_probe || may_be_lost) {
            request.mark_truncated("user");
        }
        if let Some(object) = request.object.as_mut().filter(|object| object.name.is_empty())
            && let Some(created) =
                effects.iter().find(|effect| effect.op == Op::Created && effect.object.resource == object.resource)
        {
            object.name.clone_from(&created.object.name);
        }

        let is_channel = request.succeeded() && request.object.as_ref().is_some_and(ObjectRef::is_channel);
        let is_proof = !(self.incomplete || self.forwarded || is_channel || matches!(request.status, None | Some(504)))
            && request.possible_effects.is_empty();
        if !effects.is_empty() && self.incomplete {
            request.mark_truncated("effects");
        }
        request.effects = (is_proof || !effects.is_empty()).then_some(effects);
        Some(request)
    }
}
