"""The Lua baselines: cguard's decisions and replies, in the fewest calls.

An entry is one string, whose first byte says what it is, and whose TTL is its clock:

    value               a value with no stale window, bare, so that a hit copies nothing more
    S window lease token value
                        a value with one, or that is empty or starts with F to S; `window` and `lease` are
                        the TTLs (10 digits each) at which its freshness and its lease end
    N   F   L token     an absence; a failed load; a lease on a cold key

Where they differ from cguard they do less: they check no argument, keep no counters, wake no waiters, take
no fill after its lease, and spend the budget from a fixed window.
"""

import hashlib

SOURCES: list[str] = []


def _script(source: str) -> str:
    """The start of a command that runs `source`."""
    SOURCES.append(source)
    return "EVALSHA " + hashlib.sha1(source.encode()).hexdigest()


def _decision(*, gate: str = "", budget: str = "") -> str:
    grant = budget + "local now = redis.call('TIME') local token = now[1] * 1000000 + now[2]"
    return f"""
        local entry = redis.call('GET', key)
        if entry then
            local kind, ttl = entry:byte(), redis.call('PTTL', key)
            if kind > 83 or kind < 70 then return {{'hit', entry, 0, ttl}} end
            if kind == 78 then return {{'negative', false, 0, ttl}} end
            if kind == 76 then return {{'busy', false, 0, ttl}} end
            if kind == 70 then return {{'failed', false, 0, ttl}} end
            local fresh = ttl - entry:sub(2, 11)
            if fresh > 0 then return {{'hit', entry:sub(38), 0, fresh}} end
            if ttl > tonumber(entry:sub(12, 21)) then return {{'stale', entry:sub(38), 0, 0}} end
            {grant}
            redis.call('SETRANGE', key, '11', string.format('%010d%d', ttl - 10000, token))
            return {{'stale', entry:sub(38), token, 0}}
        end
        {gate}
        {grant}
        redis.call('SET', key, string.format('L%d', token), 'PX', '10000')
        return {{'miss', false, token, 10000}}
    """


def _guarded_get(exists_command: str) -> str:
    """KEYS: entry, filter, and optionally a limiter. ARGV: item, and with a limiter its limit and seconds."""
    gate = f"""
        if redis.call('{exists_command}', KEYS[2], ARGV[1]) == 0 then return {{'filtered', false, 0, 0}} end
    """
    return _script("local key = KEYS[1]" + _decision(gate=gate, budget=_budget(key=3, first_argument=2)))


def _budget(key: int, first_argument: int) -> str:
    return f"""
        local limiter = KEYS[{key}]
        if limiter then
            local spent = redis.call('INCR', limiter)
            if spent == 1 then redis.call('EXPIRE', limiter, ARGV[{first_argument + 1}]) end
            if spent > tonumber(ARGV[{first_argument}]) then
                return {{'shed', false, 0, redis.call('PTTL', limiter)}}
            end
        end
    """


def _for_lease_holder(action: str) -> str:
    return _script(f"if redis.call('GET', KEYS[1]) ~= 'L' .. ARGV[1] then return 0 end {action} return 1")


def _jittered_ms(seconds: str) -> str:
    return f"string.format('%d', {seconds} * (900 + 200 * math.random()))"


GET = _script("local key = KEYS[1]" + _decision())
GET_OVER_REDISBLOOM = _guarded_get("BF.EXISTS")
GET_OVER_CGUARD_FILTER = _guarded_get("CGUARD.BF.EXISTS")
GET_WITH_BUDGET = _script("local key = KEYS[1]" + _decision(budget=_budget(key=2, first_argument=1)))

# Decides nothing, so no script that reads a key can cost less.
FLOOR = _script("return {'hit', redis.call('GET', KEYS[1]), 0, 1}")

MGET = _script(f"""
    local function decide(key) {_decision()} end
    local call, replies = redis.call, redis.call('MGET', unpack(KEYS))
    for i, key in ipairs(KEYS) do
        local entry = replies[i]
        local kind = entry and entry:byte()
        if kind and (kind > 83 or kind < 70) then replies[i] = {{'hit', entry, 0, call('PTTL', key)}}
        else replies[i] = decide(key) end
    end
    return replies
""")

# The caller gives the value in its stored form, which spares the script a copy.
FILL = _for_lease_holder(f"redis.call('SET', KEYS[1], ARGV[2], 'PX', {_jittered_ms('ARGV[3]')})")
FAIL = _for_lease_holder("redis.call('SET', KEYS[1], 'F', 'PX', ARGV[2])")
SETJ = _script(f"return redis.call('SET', KEYS[1], ARGV[2], 'PX', {_jittered_ms('ARGV[1]')})")

UNLOCK = _script(
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0"
)
EXTEND = _script("""
    if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
    return 0
""")
