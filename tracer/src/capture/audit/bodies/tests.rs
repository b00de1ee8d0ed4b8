use super::*;
use crate::record::ObjectRef;

/// `line` is a verb, a type and a status. In the bodies, `'` stands for `"`, and `@` for the object's name and uid.
fn shown(line: &str, asked: &str, answer: &str) -> String {
    let [verb, ty, status] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let (resource, subresource) = ty.split_once('/').unwrap_or((ty, ""));
    let mut request = Request {
        time: "2026-01-05T04:18:33.5Z".parse::<jiff::Timestamp>().unwrap().into(),
        verb: verb.into(),
        status: status.parse().ok(),
        object: Some(ObjectRef {
            resource: resource.into(),
            subresource: subresource.into(),
            name: "x".into(),
            ..ObjectRef::default()
        }),
        ..Request::default()
    };
    let json = |text: &str| text.replace('@', "'name':'x','uid':'u','resourceVersion':'7'").replace('\'', "\"");
    let [asked, answer] = [asked, answer].map(|text| Some(json(text)).filter(|json| !json.is_empty()));
    deduce(&mut request, &Bodies { asked: asked.as_deref(), answer: answer.as_deref(), is_dry_run: false });
    let word =
        |effect: &Effect| format!("{}{}", <&str>::from(effect.op), if effect.was_terminating { " again" } else { "" });
    let stored = request.effects.iter().map(|effects| effects.first().map_or("nothing".into(), word));
    let possible = request.possible_effects.iter().map(|effect| format!("perhaps {}", word(effect)));
    request.dry_run.then(|| "dry".to_owned()).into_iter().chain(stored).chain(possible).collect::<Vec<_>>().join(", ")
}

#[test]
fn bodies_prove_only_so_much() {
    const OBJECT: &str = "{'metadata':{@}}";
    const GONE: &str = "{'kind':'Status','apiVersion':'v1','metadata':{},'details':{'uid':'u'}}";
    let marked =
        |time: &str, more: &str| format!("{{'metadata':{{@,'deletionTimestamp':'2026-01-05T04:{time}Z'{more}}}}}");
    let grace = ",'deletionGracePeriodSeconds':30";
    for (line, asked, answer, expected) in [
        ("create pods 201", "", "", ""),
        ("create pods 201", OBJECT, OBJECT, "created"),
        ("create pods 201", OBJECT, "skipped-too-big-size-object", ""),
        ("create pods 201", OBJECT, "{'kind':'Table','metadata':{'resourceVersion':'7'}}", ""),
        ("create pods 409", OBJECT, GONE, ""),
        ("create serviceaccounts/token 201", OBJECT, OBJECT, ""),
        ("create pods/eviction 201", "{'deleteOptions':{'dryRun':['All']}}", GONE, "dry, nothing"),
        ("create pods/eviction 201", "{}", GONE, ""),
        ("update pods 200", "{'metadata':{'resourceVersion':'6'}}", OBJECT, "updated"),
        ("update pods 200", OBJECT, OBJECT, "nothing"),
        ("update pods 200", "{'metadata':{}}", OBJECT, "perhaps updated"),
        ("patch pods 200", "[{'op':'remove'}]", OBJECT, "perhaps updated"),
        ("patch pods 201", "{}", OBJECT, "created"),
        ("patch pods 200", "{}", &marked("18:00", ""), "deleted again"),
        ("patch pods 200", "{}", &marked("18:00", ",'finalizers':['a']"), "perhaps updated again"),
        (
            "update namespaces/status 200",
            "{}",
            "{'kind':'Namespace','spec':{'finalizers':['k']},'metadata':{@,'deletionTimestamp':'2026-01-05T04:00:00Z'}}",
            "perhaps updated again",
        ),
        ("delete secrets 200", "", GONE, "deleted"),
        ("delete secrets 200", "{'dryRun':['All']}", GONE, "dry, nothing"),
        ("delete secrets 200", "{'dryRun':['All']}", "", "dry"),
        ("delete secrets 200", "skipped-too-big-size-object", GONE, ""),
        ("delete pods 200", "{}", &marked("19:03", grace), "perhaps updated"),
        ("delete pods 200", "{}", &marked("19:02", grace), "perhaps updated again"),
        ("delete pods 200", "{}", &marked("18:33", ",'deletionGracePeriodSeconds':0"), "deleted"),
        ("deletecollection secrets 200", "", "{'kind':'SecretList','items':[{'metadata':{@}}]}", "deleted"),
        ("deletecollection secrets 200", "", "{'kind':'SecretList','items':[]}", "nothing"),
        ("deletecollection pods 200", "", "{'kind':'PodList','items':[{'metadata':{@}}]}", "perhaps deleted"),
        ("deletecollection pods 200", "", "{'kind':'Table','rows':[]}", ""),
    ] {
        assert_eq!(shown(line, asked, answer), expected, "{line} {asked} {answer}");
    }
}
