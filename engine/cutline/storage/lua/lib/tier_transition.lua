-- Moves players into and out of the exact tier, and into and out of the neighbour sample.
local shard = require("shard")
local order = require("order")
local records = require("record")
local members = require("member")
local periods = require("period")

local tier_transition = {}
local rules, INFINITY = shard.rules, math.huge

-- Logs the addition (`delta` is 1) or removal (-1) of a sort value in the "live" or the "next" generation. If
-- `member` is not given, it is built only for a player who is in the sample.
function tier_transition.count_in_generation(
  period,
  generation_name,
  delta,
  sort_value,
  hash,
  encoded_id,
  record,
  member
)
  local generation, name =
    period.state[generation_name], generation_name == "live" and "log_entries" or "next_log_entries"
  local entries = period[name] or {}
  local entry = delta > 0 and struct.pack("<dd", INFINITY, sort_value)
    or struct.pack("<dd", sort_value, INFINITY)
  entries[#entries + 1], period[name] = entry, entries
  if generation_name == "next" then
    generation.player_count = generation.player_count + delta
  end
  if hash % generation.stride == 0 and rules.track then
    local prefix = generation_name == "live" and period.key_prefix or period.key_prefix .. "next:"
    member = member or members.build_member(encoded_id, record)
    if delta > 0 then
      require("sample").add_member(prefix, generation, sort_value, member)
    else
      require("sample").remove_member(prefix, generation, member)
    end
  end
end

function tier_transition.ensure_live_generation(period)
  period.state.live = period.state.live or require("generations").create_generation()
  return period.state.live
end

-- During a rebuild, a player whose hash is below `rebuild_cursor` is counted in both generations.
local function count_outside_tier(period, delta, sort_value, hash, encoded_id, record, member)
  local state = period.state
  if not state.repairing then
    tier_transition.ensure_live_generation(period)
    tier_transition.count_in_generation(period, "live", delta, sort_value, hash, encoded_id, record, member)
  end
  if state.rebuild_cursor and hash < state.rebuild_cursor then
    tier_transition.count_in_generation(period, "next", delta, sort_value, hash, encoded_id, record, member)
    shard.work = shard.work + 1
  end
end

local function remove_score(period, sort_value, hash, encoded_id, record)
  local state = period.state
  local member = record and sort_value <= state.admission_cutoff and members.build_member(encoded_id, record)
  shard.work = shard.work + 2
  if member and redis.call("ZREM", period.tier_key, member) == 1 then
    state.tier_size = state.tier_size - 1
  else
    count_outside_tier(period, -1, sort_value, hash, encoded_id, record, member)
  end
end

-- Returns the player's member if it sorts before the admission cutoff, and otherwise false.
local function get_admitted_member(state, sort_value, encoded_id, record)
  local member = sort_value <= state.admission_cutoff and members.build_member(encoded_id, record)
  shard.work = shard.work + 1
  return member
    and (sort_value < state.admission_cutoff or order.is_bytes_less(member, state.admission_member))
    and member
end

-- Returns whether the player entered the tier.
local function insert_score(period, sort_value, hash, encoded_id, record)
  local state = period.state
  local member = get_admitted_member(state, sort_value, encoded_id, record)
  if member then
    state.tier_size = state.tier_size + redis.call("ZADD", period.tier_key, sort_value, member)
    -- If the tier is full, include the work of the demotion that will follow.
    shard.work = shard.work + (state.tier_size > rules.tier_capacity and 5 or 0)
    return true
  end
  count_outside_tier(period, 1, sort_value, hash, encoded_id, record)
  return false
end

-- Continues scores.replace_score for a player who is in the tier or the sample, or may enter either.
function tier_transition.replace_score(
  period,
  hash,
  encoded_id,
  old_sort_value,
  old_record,
  sort_value,
  record
)
  local state = periods.decode_full_state(period)
  if
    math.min(old_sort_value or INFINITY, sort_value or INFINITY)
    <= math.min(state.top_cutoff, state.admission_cutoff)
  then
    period.top_changed = true
  end
  if old_sort_value then
    remove_score(period, old_sort_value, hash, encoded_id, old_record)
  end
  return sort_value and insert_score(period, sort_value, hash, encoded_id, record)
end

-- Moves a player from outside into the tier, if they belong there and are not there yet.
function tier_transition.promote_player(period, encoded_id, record)
  local state, sort_value = period.state, records.get_sort_value(record)
  local member = sort_value >= state.exact_cutoff
    and sort_value <= state.admission_cutoff
    and get_admitted_member(state, sort_value, encoded_id, record)
  if member and redis.call("ZADD", period.tier_key, "NX", sort_value, member) == 1 then
    state.tier_size, shard.work = state.tier_size + 1, shard.work + 6
    count_outside_tier(period, -1, sort_value, members.hash_id(encoded_id), encoded_id, record, member)
    period.top_changed = period.top_changed or sort_value <= state.top_cutoff
  end
end

-- Demotes up to `limit` of the players who exceed the tier's capacity, worst first. The best demoted player
-- becomes the admission cutoff.
function tier_transition.trim_tier(period, limit)
  local state = period.state
  local excess = math.min(state.tier_size - periods.get_tier_capacity(state), limit)
  if excess <= 0 then
    return
  end
  local popped = redis.call("ZPOPMAX", period.tier_key, excess)
  for i = 1, #popped, 2 do
    local member, sort_value = popped[i], tonumber(popped[i + 1])
    local encoded_id = members.get_encoded_id(member)
    local hash = members.hash_id(encoded_id)
    count_outside_tier(period, 1, sort_value, hash, encoded_id, nil, member)
    if not rules.track then
      redis.call("HDEL", require("buckets").get_key(period, hash), encoded_id)
    end
    state.admission_cutoff, state.admission_member = sort_value, member
  end
  state.tier_size = state.tier_size - excess
  if
    order.is_key_less(state.admission_cutoff, state.admission_member, state.exact_cutoff, state.exact_member)
  then
    state.exact_cutoff, state.exact_member = state.admission_cutoff, state.admission_member
    period.top_changed = period.top_changed or state.exact_cutoff <= state.top_cutoff
  end
end

return tier_transition
