//! The admission webhook. The stories are put to it too; see `stories/through_webhook.rs`.

mod differential;
mod workload;
