-- Locks a period or a board against writes during an archive or a restore. Writers see a locked period as
-- closed, but a lock lasts only as long as its owner's lease, and is not journalled.
-- Keys and arguments: see shard.lua. Request: lock_owner, and an `action`:
--   lock_board, unlock_board   lock or unlock the whole board
--   lock_period                lock `periods` (one); with `require_empty`, only if it has no players
--   unlock_period              unlock `periods` (one). `restored` records that the owner has filled it, and
--                              `close_sequence` (see update_status.lua) also closes it.
-- A lock replaces an earlier one, whose owner may have crashed.
-- Payload: whether the action succeeded.
local shard = require("shard")
local common = require("common")
local periods = require("period")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local request = shard.request
local action, lock_owner, succeeded = request.action, request.lock_owner, true

if action == "lock_board" then
  redis.call("HSET", shard.key_prefix .. "writers", "sealed", lock_owner)
elseif action == "unlock_board" then
  if common.get_board_lock_owner() == lock_owner then
    redis.call("HDEL", shard.key_prefix .. "writers", "sealed")
  end
else
  local period = periods.open_period(request.periods[1])
  local state = period.state
  if action == "lock_period" then
    if common.get_board_lock_owner() then
      return common.reject_request("board_locked")
    end
    succeeded = state.lock_owner == lock_owner or state.player_count == 0 or not request.require_empty
    succeeded = succeeded and not state.drop_cursor and not state.drop_plan
    if succeeded then
      state.closed, state.lock_owner, state.restored_by = state.closed or "held", lock_owner, nil
    end
  else
    succeeded = state.lock_owner == lock_owner and not state.drop_cursor and not state.drop_plan
    if succeeded then
      state.closed, state.lock_owner = state.closed == true or nil, nil
      state.restored_by = request.restored and lock_owner or nil
      if request.restored then
        state.archived = nil
        require("bans").queue_all_evictions()
      end
      if request.close_sequence then
        state.closed, state.close_sequence = true, request.close_sequence
        common.append_journal("close", period.name, false, false, false, false)
      end
    end
  end
  if succeeded then
    periods.store_state(period)
  end
end
return cmsgpack.pack({ "ok", {}, succeeded })
