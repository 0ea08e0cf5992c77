-- Applies the administrative changes that affect no score.
-- Keys and arguments: see shard.lua. Request: an `action`, and its fields:
--   close, reopen   periods (one), and `close_sequence`, which numbers a period's closes and reopens. If a
--                   caller crashed between two shards, the highest number determines the state of the others.
--   unban           encoded_id
--   disinherit      encoded_id; lifts the ban only if it was inherited from the database
--   erase           encoded_id; only appends to the journal
-- Payload: whether anything changed.
local shard = require("shard")
local common = require("common")
local periods = require("period")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local request = shard.request
local action, encoded_id = request.action, request.encoded_id or false
local period_name, changed, is_replicated = false, true, false
if action ~= "erase" and common.get_board_lock_owner() then
  return common.reject_request("board_locked")
elseif action == "unban" or action == "disinherit" then
  changed = redis.call("SREM", shard.key_prefix .. "inherited", encoded_id) == 1 or action == "unban"
  is_replicated = changed
  changed, action = changed and redis.call("SREM", shard.key_prefix .. "bans", encoded_id) == 1, "unban"
elseif action ~= "erase" then
  local period = periods.open_period(request.periods[1])
  local state, is_closing = period.state, action == "close"
  if state.drop_cursor or state.drop_plan then
    return common.reject_request("dropping")
  end
  period_name, changed = period.name, false
  -- Two regions can use the same `close_sequence`, and the close then wins.
  local is_superseded = shard.rules.regions
    and request.close_sequence == state.close_sequence
    and not is_closing
  if
    request.close_sequence >= (state.close_sequence or 0)
    and (is_closing or period.stored_state)
    and not is_superseded
  then
    state.close_override = shard.rules.regions
        and require("overrides").create_override(action, false, period_name, request.close_sequence)
      or nil
    changed = is_closing ~= (state.closed == true)
    state.closed, state.close_sequence = is_closing or (state.lock_owner and "held"), request.close_sequence
    state.archived = is_closing and state.archived or nil
    periods.store_state(period)
  end
  if changed and not is_closing then
    require("bans").queue_all_evictions()
  end
end
if changed then
  common.append_journal(action, period_name, encoded_id, false, false, false)
end
if shard.rules.regions then
  if is_replicated then
    require("overrides").create_override(action, encoded_id, false)
  end
  require("outbox").flush_entry()
end
-- Always write, so that a WAIT after a resend that changed nothing still covers the first attempt.
redis.call("SET", KEYS[1], shard.rules.revision)
return cmsgpack.pack({ "ok", {}, changed })
