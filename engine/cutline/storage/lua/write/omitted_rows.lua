-- Accounts for the rows that the client has omitted from a write because they were worse than the stored
-- scores (see ops/write/prefetch.py). Both values in the request stay packed until they are needed:
--   row_numbers   the number of each sent row among all rows. The last row is always sent.
--   omitted_ids   the encoded ids of the other rows
local shard = require("shard")

local omitted_rows = {}
local request = shard.request

-- Returns whether an omitted row must be rejected. A banned player keeps their score until they are evicted.
function omitted_rows.includes_banned_player()
  local encoded_ids = cmsgpack.unpack(request.omitted_ids)
  shard.work = shard.work + #encoded_ids * 0.4
  for first = 1, #encoded_ids, 1000 do
    local last = math.min(first + 999, #encoded_ids)
    local flags = redis.call("SMISMEMBER", shard.key_prefix .. "bans", unpack(encoded_ids, first, last))
    if math.max(unpack(flags)) == 1 then
      return true
    end
  end
  return false
end

-- Renumbers `rejected_rows` in place, and returns `processed_count`, as if no row had been omitted. The
-- stored result then also holds for a resend with all rows, and for settle_write.lua.
function omitted_rows.renumber_result(processed_count, rejected_rows)
  local row_numbers = cmsgpack.unpack(request.row_numbers)
  for _, rejected in ipairs(rejected_rows) do
    rejected[1] = row_numbers[rejected[1]]
  end
  local next_number = row_numbers[processed_count + 1]
  return next_number and next_number - 1 or row_numbers[processed_count]
end

return omitted_rows
