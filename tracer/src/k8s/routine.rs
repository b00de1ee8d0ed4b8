//! The requests that a healthy cluster makes all day.

use crate::record::{ObjectKey, ObjectRef, Op, Record, Request, Review, Verb};

fn has_type(object: &ObjectRef, group: &str, resource: &str) -> bool {
    object.resource == resource && ObjectKey::stored_group(&object.group, resource) == group
}

/// Whether a write only reports on the cluster: a status, a new or repeated Event, a Lease's renewal, or the
/// address that the server keeps for a Service.
fn is_report(request: &Request, object: &ObjectRef) -> bool {
    let only_updates = request.stored().iter().all(|effect| effect.op == Op::Updated);
    let is_renewal = request.verb == Verb::Update && has_type(object, "coordination.k8s.io", "leases");
    ((object.subresource == "status" || is_renewal) && only_updates)
        || (has_type(object, "", "events") && !request.verb.is_delete())
        || has_type(object, "networking.k8s.io", "ipaddresses")
}

/// Whether the record is of a report that went through, or of a request that came too late. It goes by nothing
/// but the record's shape, so that summaries can tell.
pub fn is_routine(record: &Record) -> bool {
    let Some(request) = record.request() else { return false };
    let came_late = matches!(request.status, Some(404 | 409)) || request.review == Some(Review::Outrun);
    let is_report = request.object.as_ref().is_some_and(|object| is_report(request, object));
    (came_late && request.stored().is_empty()) || (is_report && request.verb.is_write() && request.succeeded())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Effect;

    #[test]
    fn a_refusal_or_a_removal_is_never_routine() {
        for (verb, target, status, op, expected) in [
            ("patch", " pods status", 200, Some(Op::Updated), true),
            ("patch", " pods status", 401, None, false),
            ("patch", " pods status", 200, Some(Op::Deleted), false),
            ("patch", " pods ", 200, Some(Op::Updated), false),
            ("update", " pods ", 409, None, true),
            ("delete", " pods ", 404, None, true),
            ("deletecollection", " pods ", 409, Some(Op::Deleted), false),
            ("create", "events.k8s.io events ", 201, Some(Op::Created), true),
            ("create", " events ", 403, None, false),
            ("deletecollection", " events ", 200, Some(Op::Deleted), false),
            ("update", "coordination.k8s.io leases ", 200, Some(Op::Updated), true),
            ("patch", "coordination.k8s.io leases ", 200, Some(Op::Updated), false),
            ("delete", "coordination.k8s.io leases ", 200, Some(Op::Deleted), false),
        ] {
            let mut words = target.split(' ').map(String::from);
            let [group, resource, subresource] = [(); 3].map(|()| words.next().unwrap());
            let object = ObjectRef { group, resource, subresource, name: "x".into(), ..ObjectRef::default() };
            let effects = Some(op.map(|op| Effect::new(op, object.key())).into_iter().collect());
            let request = Request {
                verb: verb.into(),
                status: Some(status),
                object: Some(object),
                effects,
                ..Request::default()
            };
            assert_eq!(is_routine(&Record::Request(request)), expected, "{verb} {target} {status}");
        }
    }
}
