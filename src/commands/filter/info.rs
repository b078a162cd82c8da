//! `BF.CARD` and `BF.INFO`.

use super::lookup::EXISTS;
use crate::commands::args::Args;
use crate::error::{Error, Quoted, Result};
use crate::model::filter::{Filter, Generation, State};
use crate::model::stored::Stored;
use crate::server::{Arg, Call, Command, Syntax};

pub const CARD: Command = Command {
    name: c"cguard.bf.card",
    summary: "Counts the items in a filter.",
    syntax: Syntax::plain(&[Arg::KEY]),
    run: card,
    ..EXISTS
};

pub const INFO: Command = Command {
    name: c"cguard.bf.info",
    summary: "Describes a filter, and tells whether it gates.",
    syntax: Syntax::plain(&[Arg::KEY, Arg::text("field").optional()]),
    run: info,
    ..EXISTS
};

fn card(call: &mut Call) -> Result<()> {
    let key = call.server.read(call.args[1]);
    call.reply.count(key.get::<Filter>()?.map_or(0, |filter| filter.live().items()));
    Ok(())
}

enum Field {
    Count(u64),
    Word(&'static str),
    Decimal(f64),
    /// Costly, so it is worked out only if it is shown.
    Estimate,
    Nil,
}

fn info(call: &mut Call) -> Result<()> {
    let mut args = Args::of(call);
    let (name, wanted) = (args.next("key")?, args.optional(|args| args.next("field"))?);
    args.end()?;
    let (now, lineage, reply) = (call.now(), call.server.lineage(), call.reply);
    let labelled = wanted.is_none() || call.server.speaks_resp3();
    let key = call.server.read(name);
    let filter = key.get::<Filter>()?.ok_or_else(|| Error::new("not found"))?;
    let (live, plan, state) = (filter.live(), filter.live().plan(), filter.state(lineage));
    let expansion =
        if plan.expansion == 0 { Field::Nil } else { Field::Count(plan.expansion.into()) };
    // The first five are RedisBloom's, in its order.
    let fields = [
        ("CAPACITY", "Capacity", Field::Count(live.capacity())),
        ("SIZE", "Size", Field::Count((size_of::<Filter>() + filter.heap_bytes()) as u64)),
        ("FILTERS", "Number of filters", Field::Count(live.layer_count() as u64)),
        ("ITEMS", "Number of items inserted", Field::Count(live.items())),
        ("EXPANSION", "Expansion rate", expansion),
        ("GATING", "Gating", Field::Count((state == State::Gating).into())),
        ("STATE", "State", Field::Word(state.name())),
        ("FILL", "Fill", Field::Decimal(live.items() as f64 / live.capacity() as f64)),
        ("ERROR", "Error rate", Field::Decimal(plan.error_rate)),
        ("ESTIMATE", "Estimated error rate", Field::Estimate),
        ("REBUILD", "Rebuild", Field::Word(filter.rebuild_state(now, lineage).name())),
        (
            "REBUILDITEMS",
            "Rebuild items",
            Field::Count(filter.target().map_or(0, Generation::items)),
        ),
    ];
    let shown = match wanted.map(|wanted| wanted.bytes()) {
        None => &fields[..],
        Some(wanted) => {
            let found =
                fields.iter().find(|(word, ..)| wanted.eq_ignore_ascii_case(word.as_bytes()));
            std::slice::from_ref(found.ok_or_else(|| {
                let words = fields.each_ref().map(|(word, ..)| *word).join(", ");
                Error::new(format_args!("unknown field {}; expected {words}", Quoted(wanted)))
            })?)
        }
    };
    if labelled {
        reply.map(shown.len())
    } else {
        reply.array(1)
    }
    let decimal = |value: f64| reply.bytes(format!("{:?}", value as f32).as_bytes());
    for (_, label, field) in shown {
        if labelled {
            reply.line(label);
        }
        match field {
            Field::Count(count) => reply.count(*count),
            Field::Word(word) => reply.line(word),
            Field::Decimal(value) => decimal(*value),
            Field::Estimate => decimal(live.estimated_error_rate()),
            Field::Nil => reply.nil(),
        }
    }
    Ok(())
}
