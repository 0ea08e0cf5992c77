-- Removes an erased player's id from the two cutoffs of a period's exact tier.
-- A cutoff is exclusive, so it can be lowered to any member above the last tier member that precedes it:
-- the same players stay on each side. The replacement is the old member's tie prefix without the id, or,
-- if a tier member is not below that, this member followed by a zero byte.
-- Request: periods (one), encoded_id. Payload: whether a cutoff was replaced.
local shard = require("shard")
local common = require("common")
local order = require("order")
local members = require("member")
local periods = require("period")
local tier = require("tier")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local period = periods.open_period(shard.request.periods[1])
local state, encoded_id, replaced = period.state, shard.request.encoded_id, false
if state.needs_migration then
  return periods.build_reply("outdated", { period })
end

local function scrub_member(sort_value, member)
  local cutoff_id = members.get_encoded_id(member)
  if cutoff_id ~= encoded_id and cutoff_id ~= encoded_id .. "\0" then
    return member
  end
  replaced = true
  local tie_prefix = string.sub(member, 1, shard.rules.tie_prefix_bytes)
  local tie_start, tie_end = order.get_tie_range(period.tier_key, sort_value)
  local index = order.find_index(period.tier_key, member, tie_start, tie_end)
  local predecessor = index > tie_start and redis.call("ZRANGE", period.tier_key, index - 1, index - 1)[1]
  return predecessor and not order.is_bytes_less(predecessor, tie_prefix) and predecessor .. "\0"
    or tie_prefix
end

state.admission_member = scrub_member(state.admission_cutoff, state.admission_member)
state.exact_member = scrub_member(state.exact_cutoff, state.exact_member)
if replaced and not state.drop_cursor then
  -- During a refill the cutoffs differ, and the exact cutoff must not pass the admission cutoff.
  if
    order.is_key_less(state.admission_cutoff, state.admission_member, state.exact_cutoff, state.exact_member)
  then
    state.exact_member = state.admission_member
  end
  tier.save_period(period)
end
return periods.build_reply("ok", { period }, replaced)
