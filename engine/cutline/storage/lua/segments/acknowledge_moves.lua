-- Deletes finished moves from the pending moves, unless the player has moved again. See
-- segment_assignments.lua.
--   KEYS[1]  the hash of pending moves
--   ARGV     pairs of an encoded id and the value that the caller read for it
-- Reply: 0.
for i = 1, #ARGV, 2 do
  if redis.call("HGET", KEYS[1], ARGV[i]) == ARGV[i + 1] then
    redis.call("HDEL", KEYS[1], ARGV[i])
  end
end
return 0
