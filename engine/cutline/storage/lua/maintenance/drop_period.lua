-- Runs one step of deleting a period. The step that begins the drop empties it for readers and writers. The
-- script also runs after the board itself is dropped, so it does not check the revision.
-- Keys and arguments: see shard.lua. Request: periods (one), and a `step`:
--   record_expiry     store the period's name under `metadata_field` in the shard's metadata, as one that
--                     `retain` drops
--   prepare           block writes to this `incarnation` of the period until `plan` is committed or aborted
--   commit_leader     begin the drop on the plan's leader, unless the plan has timed out
--   commit_follower   begin the drop on a shard that this plan has prepared
--   abort             undo this plan's prepare step
--   drop_with_board   begin the drop, because the board has been dropped
--   delete_records    delete the hash range `from` to `to`, whose buckets are KEYS[first_key_index] onwards
-- A plan has `token`, `leader`, `until_us` if other shards wait for it, and optionally:
--   lock_owner   the period is deleted only while this owner has locked it, and a closed period stays closed
--   expired      the drop is caused by `retain`
-- Payload: {bucket count, cursor} while there is more to delete; otherwise whether this plan has prepared the
-- shard.
local shard = require("shard")
local common = require("common")
local buckets = require("buckets")
local periods = require("period")
local generations = require("generations")
local checkpoints = require("checkpoints")

local request = shard.request
local period = periods.open_period(request.periods[1])
local state, incarnation, step, plan =
  period.state, periods.get_incarnation(period), request.step, request.plan or {}
local is_prepared = state.drop_plan and state.drop_plan.token == plan.token

local function begin_drop()
  local cdf_key = period.key_prefix .. "outline"
  redis.call("UNLINK", period.tier_key, cdf_key, cdf_key .. ":head", cdf_key .. ":claim")
  generations.delete_format_1_keys(period)
  generations.delete_keys(period.key_prefix)
  generations.delete_keys(period.key_prefix .. "next:")
  require("segment_log").delete_all(period)
  checkpoints.invalidate_jobs(period, not plan.expired)
  state.player_count, state.tier_size, state.top_version, state.drop_cursor = 0, 0, state.top_version + 1, 0
  state.admission_cutoff, state.exact_cutoff, state.drop_plan = math.huge, math.huge, plan.until_us and plan
  state.log_bytes, state.log_checksum = 0, periods.EMPTY_LOG_CHECKSUM
  state.live, state.next, state.rebuild_cursor, state.refill_cursor, state.repairing = nil, nil, nil, nil, nil
  if not plan.lock_owner then
    state.lock_owner, state.closed, state.close_sequence = nil, nil, nil
  end
  if step ~= "drop_with_board" then
    common.append_journal("expire", period.name, false, false, false, false)
  end
end

local is_lock_valid = not plan.lock_owner or plan.lock_owner == state.lock_owner
local is_droppable = incarnation
  and incarnation == request.incarnation
  and is_lock_valid
  and not state.drop_plan
if step == "delete_records" then
  if state.drop_cursor == request.from then
    redis.call("UNLINK", unpack(KEYS, request.first_key_index))
    state.drop_cursor, state.drop_plan = request.to, nil
  end
elseif (step == "prepare" and is_droppable) or (step == "abort" and is_prepared and incarnation) then
  state.drop_plan, is_prepared = step == "prepare" and plan or nil, step == "prepare"
  periods.store_state(period)
elseif step == "record_expiry" then
  redis.call("HSET", shard.key_prefix .. "marks", request.metadata_field, period.name)
  redis.call("HSET", shard.key_prefix .. "writers", "expired", 1)
elseif step == "commit_leader" then
  if is_droppable and common.get_time_us() < (plan.until_us or math.huge) then
    begin_drop()
  end
elseif incarnation and (step == "drop_with_board" or (step == "commit_follower" and is_prepared)) then
  begin_drop()
end

if not period.stored_state or state.drop_cursor == buckets.HASH_SPACE then
  redis.call("DEL", period.key_prefix .. "state")
  redis.call("SREM", shard.key_prefix .. "periods", period.name)
  if state.lock_owner and state.closed == true and redis.call("EXISTS", KEYS[1]) == 1 then
    local emptied = periods.open_period(request.periods[1])
    emptied.state.closed, emptied.state.close_sequence = true, state.close_sequence
    emptied.state.archived = state.archived or not periods.is_restoring(state) or nil
    periods.store_state(emptied)
    common.append_journal("close", period.name, false, false, false, false)
  end
elseif state.drop_cursor then
  periods.store_state(period)
  return cmsgpack.pack({ "ok", {}, { state.bucket_count, state.drop_cursor } })
end
return cmsgpack.pack({ "ok", {}, incarnation and is_prepared or false })
